//! The jobs that measure what a tracer costs.

pub(crate) mod attached;
pub(crate) mod meter;
pub(crate) mod peers;
pub(crate) mod perftest;
mod profile;
pub(crate) mod quiet;
pub(crate) mod turn;
pub(crate) mod usage;
mod variables;
pub(crate) mod warm_up;
