//! Decides whether a tracer is within its budgets, or as cheap as a baseline.

pub mod budget;
pub mod judge;
pub mod render;
