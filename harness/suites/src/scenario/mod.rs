//! Scenarios: a workload, faults, and what a tracer should say of them.

mod definition;
mod expect;
pub mod finding;
mod format;
mod outline;
mod parse;
mod setting;
pub mod suite;
pub mod trials;

pub use self::{
    definition::*,
    format::schema,
    outline::outline,
    parse::{parse, read},
};
