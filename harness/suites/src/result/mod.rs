//! The contents of `result.json`.

mod accuracy;
mod bisect;
mod comparison;
mod exec;
mod gate;
mod overhead;
mod report;
pub mod sweep;
mod unit;

pub use self::{
    accuracy::*, bisect::*, comparison::*, exec::*, gate::*, overhead::*, report::*, unit::*,
};
