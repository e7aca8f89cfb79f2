//! The catalogue of causes.

mod entry;
mod table;
mod unproven;

pub use self::{entry::Cause, table::CAUSES};

/// The causes that the tracer can prove, and then those that only a log suggests.
pub fn all() -> impl Iterator<Item = &'static Cause> {
    CAUSES.iter().chain(unproven::UNPROVEN)
}
