//! `rdmalab bench` and `rdmalab gate`.

pub mod bench;
pub mod budget_file;
pub mod conclude;
pub mod gate;
pub mod gate_rounds;
pub mod group;
pub mod perftest;
pub mod rounds;
