//! Drives real verbs workloads, injects driver faults, and measures a tracer's accuracy and cost.
//!
//! This crate is the command line. The work is done in the crates beside it.

// These ignore a closed pipe, so that a run is still saved when its reader has left.
#[macro_use(eprintln, print, println)]
extern crate anstream;

mod commands;
mod ending;
mod host_flags;
mod manuals;
mod options;
mod program;

pub use program::main;
