//! A sweep's cases, and what the agent sees of them.

mod case;
mod exit;
mod jobs;
mod plan;
mod seen;
mod survey;

pub use self::{case::*, exit::*, jobs::*, plan::*, seen::*, survey::*};
