//! Generates a sweep's sequences and races, and shrinks those that show a defect.

pub mod generate;
mod model;
pub mod shrink;
mod state;

pub use state::{Move, Search};
