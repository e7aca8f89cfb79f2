//! `rdmatrace report`: from the records of many hosts to the first failure of each job.

mod failure;
mod gather;
mod judge;
mod read;
mod text;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use serde::Serialize;

use self::{gather::Gathered, judge::Finding, read::Problem};
use crate::error::{Error, Result};

/// The version of the JSON that it prints.
const SCHEMA: u32 = 1;

/// The options of `rdmatrace report`.
#[derive(clap::Args)]
pub struct Command {
    /// What `rdmatrace --json` printed: files, folders of them, or `-` for standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// By how much two hosts' clocks may differ
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 100)]
    pub clock_skew_ms: u32,
}

#[derive(Serialize)]
struct Report {
    schema: u32,
    files: u64,
    hosts: usize,
    records: u64,
    clock_skew_ms: u32,
    jobs: Vec<Finding>,
    /// The files that were not read whole, or whose tracer missed something.
    problems: Vec<Problem>,
}

impl Command {
    pub(crate) fn run(self) -> Result<()> {
        self.write(io::BufWriter::new(io::stdout().lock()))
    }

    /// Reads the files, and writes the report.
    pub fn write(&self, mut out: impl Write) -> Result<()> {
        let mut gathered = Gathered::default();
        let (files, problems) = read::all(&self.files, &mut gathered);
        if gathered.records == 0 && !gathered.has_tracer {
            let whys = Vec::from_iter(
                problems
                    .iter()
                    .take(text::LISTED)
                    .map(|problem| format!("\n  {problem}")),
            );
            return Err(Error::BadInput(format!(
                "no file holds a record of `rdmatrace --json`{}",
                whys.concat()
            )));
        }
        let report = Report {
            schema: SCHEMA,
            files,
            hosts: gathered.hosts.len(),
            records: gathered.records,
            clock_skew_ms: self.clock_skew_ms,
            jobs: judge::all(gathered, i64::from(self.clock_skew_ms) * 1000),
            problems,
        };
        if self.json {
            serde_json::to_writer_pretty(&mut out, &report).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            let (files, hosts, records) = (report.files, report.hosts, report.records);
            text::write(
                &mut out,
                &report.jobs,
                &report.problems,
                report.clock_skew_ms,
            )?;
            writeln!(out, "Files: {files}; hosts: {hosts}; records: {records}.")?;
        }
        Ok(out.flush()?)
    }
}
