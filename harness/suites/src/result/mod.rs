//! The contents of `result.json`.

mod accuracy;
mod bisect;
mod comparison;
mod defect;
mod exec;
mod gate;
mod overhead;
mod report;
pub mod sweep;
mod unit;

pub use self::{
    accuracy::*, bisect::*, comparison::*, defect::*, exec::*, gate::*, overhead::*, report::*,
    unit::*,
};
