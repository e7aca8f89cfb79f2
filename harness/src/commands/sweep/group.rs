//! The four commands, as clap takes them.

use rdmalab_protocol::Result;

use super::{bisect, command, compare, merge};

/// The commands that validate a driver.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Fail every reachable error path of a driver, and report what leaks, crashes or hangs
    Sweep(Box<command::Args>),
    /// Show what differs between the sweeps of two releases
    Compare(compare::Args),
    /// Join the shards of a sweep into one result
    Merge(merge::Args),
    /// Find the commit that brought in a finding
    Bisect(Box<bisect::Args>),
}

impl Command {
    /// Runs the command, and gives its exit code.
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Sweep(args) => args.run(),
            Self::Compare(args) => args.run(),
            Self::Merge(args) => args.run(),
            Self::Bisect(args) => args.run(),
        }
    }
}
