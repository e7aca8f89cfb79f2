//! The jobs of a sweep.

pub mod abilities;
pub mod baseline;
pub mod costs;
pub mod errnos;
pub mod message;
pub mod process;
pub mod routines;
pub mod survey;
pub mod testbed;
pub mod trial;
pub mod worker;
