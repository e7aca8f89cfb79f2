//! Injects faults under real workloads, and scores what a tracer says of them.
//!
//! scenario -> plan -> trials on the target -> observations -> score -> summary

mod command;
mod conduct;
mod discover;
pub(crate) mod fault;
pub(crate) mod inject;
mod meeting;
pub mod observation;
pub mod operations;
pub(crate) mod plan;
pub(crate) mod prepare;
pub mod scenario;
pub mod score;
mod side;
mod summary;
pub(crate) mod trial;
mod trigger;

pub use self::{
    command::Command,
    fault::{Fault, Layer, Mechanism, Site, Value},
    inject::{Counts, Injector, OptIn},
    score::Accuracy,
    trigger::Trigger,
};
use crate::{agent::Request, error::Result};

/// Runs the request if it is one of this module's jobs.
pub fn serve(request: &mut Request) -> Option<Result<()>> {
    (request.run::<trial::Check>())
        .or_else(|| request.run::<trial::Start>())
        .or_else(|| request.run::<trial::Run>())
        .or_else(|| request.run::<trial::Stop>())
        .or_else(|| request.run::<discover::Discover>())
}
