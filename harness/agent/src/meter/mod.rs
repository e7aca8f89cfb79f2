//! The measuring process. One lives through a whole run, since costs differ between processes.

pub mod control;
pub mod data;
pub mod message;
pub mod serve;
pub mod settle;
pub mod step;
pub mod worker;
