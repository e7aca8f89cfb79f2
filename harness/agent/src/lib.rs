//! The part of `rdmalab` that runs on a target, as root, and does what the host asks.

#![warn(unreachable_pub)]

// These ignore a closed pipe, so that a run is still saved when its reader has left.
#[macro_use(eprintln)]
extern crate anstream;

mod adapters;
mod agent;
mod background;
mod capabilities;
mod cgroup;
mod check;
mod clients;
mod clock;
mod conditions;
mod device;
mod discover;
mod doctor;
mod facts;
mod faults;
mod function_trace;
mod instruments;
pub mod janitor;
mod kernel_log;
mod meter;
mod model;
mod overhead;
mod probes;
mod program;
mod quota;
mod script;
pub mod serve;
mod setup;
mod software;
mod stuck;
mod system;
mod tracer;
mod trial;
mod undo;
pub mod worker;
mod workloads;

pub use faults::rule;
