//! Drafts a scenario for each candidate cause of a failure.

mod draft;
mod firmware;
mod natural;
mod scale;
mod simulated;
mod stage;

pub use self::{
    draft::{Draft, Provoked},
    stage::{stage, with_limits_of},
};
