//! Scores a tracer against what the workloads saw.

mod client;
mod count;
mod discovery;
mod events;
mod expect;
pub mod host_run;
mod judge;
mod matching;
mod plan;
mod program;
mod rendezvous;
mod scorer;
mod session;
mod totals;
mod trial;
mod truth;

pub use self::{
    scorer::{Scorer, score},
    session::symptoms_in,
};
