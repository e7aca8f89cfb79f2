//! Judges observations, and reports the results. Nothing here reaches a target.

#![warn(unreachable_pub)]

// These ignore a closed pipe, so that a run is still saved when its reader has left.
#[macro_use(eprintln, println)]
extern crate anstream;

pub mod accuracy;
mod exec;
pub mod factors;
pub mod gate;
pub mod overhead;
pub mod report;
pub mod repro;
pub mod result;
pub mod sweep;
pub mod text;
