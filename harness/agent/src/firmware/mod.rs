//! What the lab does with the model of mlx5's firmware: it builds it, arms it and audits it.

mod audit;
mod faults;

pub(crate) use self::{audit::Baseline, faults::Armed};
