//! The jobs of a sweep.

pub mod abilities;
pub(crate) mod baseline;
pub mod costs;
pub(crate) mod errnos;
pub(crate) mod exits;
pub mod locate;
pub(crate) mod message;
pub(crate) mod own_program;
pub(crate) mod process;
pub(crate) mod routines;
pub(crate) mod second_device;
pub mod survey;
pub mod testbed;
pub mod trial;
pub(crate) mod watch;
pub(crate) mod worker;
