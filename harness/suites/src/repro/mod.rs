//! Drafts a scenario for each candidate cause of a failure.

pub mod attempt;
pub mod document;
mod draft;
mod firmware;
pub mod judge;
mod natural;
mod scale;
mod simulated;
mod stage;

pub use self::{
    draft::{Draft, Provoked},
    stage::{stage, with_limits_of},
};
