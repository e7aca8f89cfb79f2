//! Decides whether a tracer is within its budgets, or as cheap and as accurate as a baseline.

mod abilities;
pub mod budget;
pub mod contest;
pub mod explain;
pub mod judge;
pub mod levels;
mod readings;
pub mod thresholds;
pub mod update;
mod wording;
pub mod workloads;
