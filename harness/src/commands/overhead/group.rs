//! The two commands, as clap takes them.

use rdmalab_protocol::Result;

use super::{bench, gate};

/// The commands that measure overhead.
#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Measure what a tracer adds to latency and throughput
    Bench(Box<bench::Args>),
    /// Check a tracer's cost and accuracy against budgets, or against a baseline tracer
    Gate(Box<gate::Args>),
}

impl Command {
    /// Runs the command, and gives its exit code.
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Bench(args) => args.run(),
            Self::Gate(args) => args.run(),
        }
    }
}
