//! A sweep's cases, and what the agent sees of them.

mod audit;
mod case;
mod exit;
mod jobs;
mod plan;
mod survey;

pub use self::{audit::*, case::*, exit::*, jobs::*, plan::*, survey::*};
