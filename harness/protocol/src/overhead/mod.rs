//! A benchmark's cases and tracers, and what is measured of them.

mod case;
mod jobs;
mod observation;
mod sample;
mod subject;

pub use self::{case::*, jobs::*, observation::*, sample::*, subject::*};
