//! Turns scenarios, surveys and diagnoses into trials. Nothing here reaches a target.

#![warn(unreachable_pub)]

pub mod changes;
pub mod gate;
pub mod repro;
pub mod scenario;
pub mod selection;
pub mod sweep;
pub mod trials;
