//! The commands. Each parses its arguments, calls a suite, and prints.

pub mod doctor;
pub mod exec;
pub mod keyboard;
pub mod overhead;
pub mod report;
pub mod repro;
pub mod run;
pub mod score;
pub mod sweep;
