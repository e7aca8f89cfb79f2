//! The jobs that measure what a tracer costs.

pub(crate) mod attached;
pub(crate) mod meter;
pub(crate) mod peers;
pub mod perftest;
mod profile;
pub(crate) mod quiet;
pub mod turn;
pub(crate) mod usage;
pub mod warm_up;
