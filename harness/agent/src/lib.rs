//! The part of `rdmalab` that runs on a target, as root, and does what the host asks.

#![warn(unreachable_pub)]

// These ignore a closed pipe, so that a run is still saved when its reader has left.
#[macro_use(eprintln)]
extern crate anstream;

pub mod adapters;
pub mod agent;
pub mod capabilities;
pub mod cgroup;
pub mod check;
mod clients;
pub mod clock;
pub mod conditions;
pub mod device;
pub mod discover;
pub mod doctor;
pub mod exec;
mod facts;
mod firmware;
mod function_trace;
pub mod group;
pub mod inject;
pub mod instruments;
pub mod janitor;
pub mod job;
pub mod kernel_log;
mod meter;
pub mod model;
mod modelled;
pub mod overhead;
pub mod process;
pub mod program;
mod quota;
pub mod serve;
pub mod setup;
mod software;
pub mod sweep;
pub mod system;
mod task;
pub mod tracer;
pub mod trial;
pub mod undo;
pub mod wire;
pub mod wishes;
mod workload;
