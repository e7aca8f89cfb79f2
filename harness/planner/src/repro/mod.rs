//! Drafts a scenario for each candidate cause of a failure.

mod draft;
mod natural;
mod scale;
mod simulated;
mod stage;

pub use self::{draft::*, natural::*, scale::*, simulated::*, stage::*};
