//! A sweep's cases, and what the agent sees of them.

mod audit;
mod case;
mod exit;
mod jobs;
mod kinds;
mod plan;
mod script;
mod survey;

pub use self::{audit::*, case::*, exit::*, jobs::*, kinds::*, plan::*, script::*, survey::*};
