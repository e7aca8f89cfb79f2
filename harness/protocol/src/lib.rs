//! Faults, trials and observations: the data that every layer of the harness shares.

#![warn(unreachable_pub)]

// These ignore a closed pipe, so that a run is still saved when its reader has left.
#[macro_use(eprintln)]
extern crate anstream;

mod capability;
mod check;
mod discovery;
mod environment;
mod error;
pub mod exec;
mod fault;
mod fault_kind;
mod firmware;
mod folder;
mod injection;
pub mod input;
pub mod job;
pub mod kernel_log;
mod limits;
mod log;
mod loss;
mod mechanism;
mod observation;
mod observer;
pub mod operations;
pub mod overhead;
mod permission;
mod provider;
mod release;
mod site;
mod size;
pub mod sweep;
mod target;
mod text;
mod tracer;
mod trial;
mod trigger;
mod value;
mod verb;
mod verdict;
mod version;
pub mod wire;
mod words;
pub mod workload;

pub use self::{
    capability::*, check::*, discovery::*, environment::*, error::*, fault::*, fault_kind::*,
    firmware::*, folder::*, injection::*, limits::*, log::*, loss::*, mechanism::*, observation::*,
    observer::*, permission::*, provider::*, release::*, site::*, size::*, target::*, tracer::*,
    trial::*, trigger::*, value::*, verb::*, verdict::*, version::*, words::*,
};
