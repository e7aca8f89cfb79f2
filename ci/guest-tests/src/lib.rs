//! The helpers of every test that runs the built programs.

mod program;

pub use self::program::*;
