//! `rdmalab run` and `rdmalab score`.

pub mod command;
mod execution;
pub mod prepare;
pub mod rendezvous;
pub mod side;
