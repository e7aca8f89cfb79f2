//! The part of `rdmalab` that runs on a target, as root, and does what the host asks.

#![warn(unreachable_pub)]

// These ignore a closed pipe, so that a run is still saved when its reader has left.
#[macro_use(eprintln)]
extern crate anstream;

mod adapters;
mod agent;
mod capabilities;
mod cgroup;
mod check;
mod clients;
mod clock;
mod conditions;
mod device;
mod discover;
mod doctor;
mod exec;
mod facts;
mod function_trace;
mod group;
mod inject;
mod instruments;
pub mod janitor;
mod kernel_log;
mod meter;
mod model;
mod overhead;
pub mod process;
mod program;
mod quota;
pub mod serve;
mod setup;
mod software;
mod sweep;
mod system;
mod task;
mod tracer;
mod trial;
mod undo;
mod workload;

pub use inject::rule;
