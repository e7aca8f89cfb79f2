//! From measurements to what a tracer costs.

pub mod benchmark;
mod cross_check;
pub mod measured;
pub mod perftest;
pub mod rounds;
pub mod scaling;
pub mod selection;
pub mod stats;
pub mod summary;
