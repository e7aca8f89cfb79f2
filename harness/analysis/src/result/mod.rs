//! The contents of `result.json`.

mod accuracy;
mod comparison;
mod exec;
mod overhead;
mod report;
pub mod sweep;

pub use self::{accuracy::*, comparison::*, exec::*, overhead::*, report::*};
