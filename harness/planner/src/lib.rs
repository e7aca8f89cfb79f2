//! Turns scenarios, surveys and diagnoses into trials. Nothing here reaches a target.

pub mod repro;
pub mod scenario;
pub mod selection;
pub mod sweep;
pub mod trials;
