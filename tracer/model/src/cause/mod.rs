//! The catalogue of causes.

mod entry;
mod table;
mod unproven;

pub use self::{entry::Cause, table::CAUSES};

/// The causes that the tracer can prove, and then those that only a log suggests.
pub fn all() -> impl Iterator<Item = &'static Cause> {
    CAUSES.iter().chain(unproven::UNPROVEN)
}

impl Cause {
    /// The one driver that its check and its remedy are for, if they suit no other.
    pub fn driver(&self) -> Option<&'static str> {
        (self.name.starts_with("firmware_") || self.name == "umr_failed").then_some("mlx5")
    }
}
