//! Says why an RDMA system call failed: which verb, where in the kernel, and what to do.

mod attach;
pub mod bundle;
pub mod cause;
mod cli;
pub mod code;
pub mod errno;
pub mod error;
pub mod export;
pub mod host;
pub mod incident;
pub mod ledger;
pub mod plan;
pub mod record;
mod report;
mod run;
pub mod verb;

pub use cli::{command, main};
use record::evidence;
