//! Drives real verbs workloads, injects driver faults, and measures a tracer's accuracy and cost.

// These ignore a closed pipe, so that a run is still saved when its reader has left.
#[macro_use(eprintln, print, println)]
extern crate anstream;

pub mod accuracy;
pub mod agent;
pub mod cli;
pub mod doctor;
pub mod error;
pub mod input;
pub mod job;
pub mod overhead;
pub mod report;
pub mod repro;
pub mod result;
pub mod sweep;
pub mod target;
pub mod workload;
