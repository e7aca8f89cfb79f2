//! What a tracer costs: the benchmark and the gate.
//!
//! The host runs `rounds` of `turn`s. In each turn the agent attaches one `subject`, and has the
//! `meter` process measure every `case`. The `summary` and the `gate` judge what was observed.

mod attached;
mod bench;
mod case;
mod gate;
mod measured;
pub(crate) mod meter;
mod peers;
mod perftest;
mod quiet;
mod rounds;
mod rows;
mod sample;
mod selection;
pub mod stats;
mod subject;
mod summary;
mod turn;
mod usage;

pub use bench::short_pass;
pub use measured::Measured;
pub use rows::*;

use crate::{
    agent::Request,
    cli::ending,
    error::{Result, Verdict},
    result::{Folder, Report},
};

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Measure what a tracer adds to latency and throughput
    Bench(Box<bench::Args>),
    /// Check a tracer's cost against budgets, or against a baseline tracer
    Gate(Box<gate::Args>),
}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Bench(args) => args.run(),
            Self::Gate(args) => args.run(),
        }
    }
}

pub fn serve(request: &mut Request) -> Option<Result<()>> {
    (request.run::<turn::Turn>()).or_else(|| request.run::<perftest::Perftest>())
}

/// Saves the result, which is no pass if `ended` cut the run short.
fn conclude(folder: &Folder, mut report: Report, what: &str, ended: Result<()>) -> Result<u8> {
    ended.as_ref().err().inspect(|error| report.stop(error));
    if report.overhead_details.gate.is_some() {
        crate::report::write_for_ci(&report, folder)?;
    }
    folder.finish(&report)?;
    ended?;
    println!();
    if report.verdict != Verdict::Pass {
        println!("replay: {}", ending::same_command());
    }
    ending::print_verdict(report.verdict, what, folder.path());
    Ok(report.verdict.exit_code())
}
