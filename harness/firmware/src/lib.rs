//! A model of a ConnectX's firmware, on which the unmodified mlx5 drivers and libraries run.
//!
//! It is a process in the guest. A kernel module, the shim, gives it a PCI function to play.

#![warn(unreachable_pub)]

mod bus;
mod capabilities;
mod command;
mod control;
mod counters;
mod device;
mod events;
mod faults;
mod field;
mod ifc;
mod keys;
mod lifecycle;
mod model;
mod objects;
mod port;
mod queues;
mod receive;
mod send;
mod serve;
pub mod shim;
mod steering;
mod subnet;
mod transitions;

pub use self::{
    control::*,
    faults::{Answer, Firing, Rule, made_up_syndrome},
    ifc::{LAYOUT_SECTION, layout_source},
    serve::serve,
};
