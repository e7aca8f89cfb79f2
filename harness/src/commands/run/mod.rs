//! `rdmalab run` and `rdmalab score`.

pub mod command;
pub mod conduct;
pub mod meeting;
pub mod prepare;
pub mod side;
