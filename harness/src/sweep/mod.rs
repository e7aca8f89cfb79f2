//! Fails every reachable error path of a driver, and compares two releases.
//!
//! survey -> plan -> cases on the target -> symptoms -> journal -> findings

pub(crate) mod abilities;
pub mod case;
mod command;
pub mod compare;
mod crew;
mod errnos;
pub(crate) mod guest;
pub mod journal;
pub mod judge;
mod kernel_text;
mod merge;
mod plan;
pub mod replay;
pub mod report;
mod source_lines;
mod station;
mod summary;
mod symptom;
pub mod waiver;

use crate::{agent::Request, error::Result};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Fail every reachable error path of a driver, and report what leaks, crashes or hangs
    Sweep(Box<command::Args>),
    /// Show what differs between the sweeps of two releases
    Compare(compare::Args),
    /// Join the shards of a sweep into one result
    Merge(merge::Args),
}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Sweep(args) => args.run(),
            Self::Compare(args) => args.run(),
            Self::Merge(args) => args.run(),
        }
    }
}

pub fn serve(request: &mut Request) -> Option<Result<()>> {
    (request.run::<guest::Try>())
        .or_else(|| request.run::<guest::Survey>())
        .or_else(|| request.run::<guest::Costs>())
        .or_else(|| request.run::<abilities::Assess>())
}
