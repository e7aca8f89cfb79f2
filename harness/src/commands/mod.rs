//! The commands. Each joins a planner, the runner and a judge.

pub mod doctor;
pub mod exec;
pub mod keyboard;
pub mod overhead;
pub mod report;
pub mod repro;
pub mod run;
pub mod sweep;
