//! The helpers of every test that runs the built programs.

mod drivers;
mod guest;
mod packages;
mod program;
mod records;
mod scratch;
mod shell;
mod tracer;

pub use self::{
    drivers::*, guest::*, packages::*, program::*, records::*, scratch::*, shell::*, tracer::*,
};
