//! The worker: the process that makes a workload's calls, for trials and benchmarks alike.

mod handle;
pub(crate) mod message;
mod recorder;
mod serve;

pub(crate) use handle::Workers;
pub use serve::main;
