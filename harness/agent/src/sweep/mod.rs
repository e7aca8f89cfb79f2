//! The jobs of a sweep.

pub(crate) mod baseline;
pub(crate) mod costs;
pub(crate) mod locate;
pub(crate) mod message;
pub(crate) mod own_program;
pub(crate) mod process;
pub(crate) mod routines;
pub(crate) mod second_device;
pub(crate) mod survey;
pub(crate) mod testbed;
pub(crate) mod trial;
pub(crate) mod watch;
pub(crate) mod worker;
