//! A benchmark's cases and tracers, and what is measured of them.

mod case;
mod observation;
mod sample;
mod subject;

pub use self::{case::*, observation::*, sample::*, subject::*};
