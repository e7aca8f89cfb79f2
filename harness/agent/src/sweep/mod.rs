//! The jobs of a sweep.

pub mod abilities;
pub(crate) mod baseline;
pub mod costs;
pub(crate) mod errnos;
pub(crate) mod message;
pub(crate) mod process;
pub(crate) mod routines;
pub mod survey;
pub mod testbed;
pub mod trial;
pub(crate) mod worker;
