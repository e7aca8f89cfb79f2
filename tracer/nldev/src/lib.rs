//! The RDMA subsystem's netlink interface, which the `rdma` tool uses too.

mod message;
pub mod restrack;

pub use message::*;
