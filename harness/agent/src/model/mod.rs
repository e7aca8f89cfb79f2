//! The guest's device model: its process, its driver's start, and what it holds after a trial.

mod audit;
mod running;
pub(crate) mod start;

pub(crate) use self::{
    audit::Baseline,
    running::{Running, model},
};
