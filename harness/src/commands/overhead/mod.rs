//! `rdmalab bench` and `rdmalab gate`.

pub mod bench;
pub mod conclude;
pub mod gate;
pub mod group;
pub mod perftest;
pub mod rounds;
