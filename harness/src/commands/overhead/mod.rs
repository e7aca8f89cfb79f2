//! `rdmalab bench` and `rdmalab gate`.

pub mod bench;
pub mod budget_file;
pub mod conclude;
pub mod gate;
