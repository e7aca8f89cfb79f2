//! Builds the lab's kernel modules for one kernel, and reads that kernel's RDMA modules.
//!
//! For a guest this runs on the host, and for a real host it runs in the agent.

#![warn(unreachable_pub)]

pub mod abilities;
mod code;
mod errnos;
mod exits;
mod files;
pub mod injector;
pub mod model;
mod module;

pub use self::{files::KernelFiles, module::*};
