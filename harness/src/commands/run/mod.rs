//! `rdmalab run` and `rdmalab score`.

pub mod command;
mod execution;
pub mod meeting;
pub mod prepare;
pub mod side;
