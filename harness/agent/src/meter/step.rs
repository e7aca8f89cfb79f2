//! The unit that is timed.

use crate::workload::session::Outcome;

/// Does the measured thing once.
pub type Step = Box<dyn FnMut() -> Outcome>;

pub fn step(step: impl FnMut() -> Outcome + 'static) -> Step {
    Box::new(step)
}
