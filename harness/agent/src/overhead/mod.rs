//! The jobs that measure what a tracer costs.

pub mod attached;
pub mod meter;
pub mod peers;
pub mod perftest;
pub mod quiet;
pub mod turn;
pub mod usage;
