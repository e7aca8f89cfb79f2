//! Says why an RDMA system call failed: which verb, where in the kernel, and what to do.

mod attach;
pub mod bundle;
pub mod cause;
mod cli;
pub mod error;
mod event;
mod evidence;
pub mod export;
mod firmware;
pub mod fleet;
pub mod host;
pub mod incident;
pub mod ledger;
mod options;
mod origin;
pub mod plan;
mod report;
mod run;
pub mod verb;

pub use cli::{command, main};
pub use rdmatrace_kmod as code;
pub use rdmatrace_model::{errno, record};
