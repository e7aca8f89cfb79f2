//! `rdmalab repro`: from a customer's log to the same failure in the lab.

pub mod command;
pub mod render;
