//! From measurements to what a tracer costs.

pub mod measured;
pub mod perftest;
pub mod scaling;
pub mod stats;
pub mod summary;
