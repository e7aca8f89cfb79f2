//! Scores a tracer against what the workloads saw.

mod client;
mod count;
mod events;
mod expect;
mod judge;
mod matching;
mod program;
mod scorer;
mod session;
pub mod summary;
mod totals;
mod trial;
mod truth;

pub use self::{
    scorer::{Scorer, score},
    session::symptoms_in,
};
