//! The measuring process. One lives through a whole run, since costs differ between processes.

pub(crate) mod case;
pub(crate) mod control;
pub(crate) mod data;
pub(crate) mod message;
mod pace;
pub(crate) mod serve;
pub(crate) mod settle;
pub(crate) mod step;
mod stopwatch;
pub(crate) mod worker;
