//! Models of RDMA devices, on which the unmodified drivers and libraries run.
//!
//! A model is a process in the guest. A kernel module, the shim, gives it a PCI function to play.

#![warn(unreachable_pub)]

mod bus;
mod control;
mod mlx5;
mod model;
mod registry;
mod serve;
pub mod shim;

pub use self::{control::*, model::*, registry::*};
