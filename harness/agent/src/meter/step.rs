//! The unit that is timed.

use crate::workloads::session::Outcome;

/// Does the measured thing once.
pub(crate) type Step = Box<dyn FnMut() -> Outcome>;

pub(crate) fn step(step: impl FnMut() -> Outcome + 'static) -> Step {
    Box::new(step)
}
