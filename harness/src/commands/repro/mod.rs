//! `rdmalab repro`: from a customer's log to the same failure in the lab.

pub mod attempt;
pub mod command;
pub mod document;
pub mod render;
