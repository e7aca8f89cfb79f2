//! `rdmatrace report`: from the records of many hosts to the first failure of each job.

mod devices;
mod episode;
mod failure;
mod gather;
mod judge;
mod life;
mod line;
pub(crate) mod read;
mod text;

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::Serialize;

use self::{
    episode::Survived,
    gather::Gathered,
    judge::Finding,
    line::Line,
    read::{Problem, Reading},
};
use crate::{
    error::{Error, Result},
    export::spool::warn,
    outcomes::Expected,
};

/// The version of the JSON that it prints.
const SCHEMA: u32 = 1;

/// The options of `rdmatrace report`.
#[derive(clap::Args, Default)]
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
    /// The records of jobs that ended well, whose failures are expected of others too
    #[arg(long, value_name = "FILE")]
    pub known_good: Vec<PathBuf>,
    /// Only this job
    #[arg(long, value_name = "ID")]
    pub job: Option<String>,
    /// Only what failed from then on, such as 2026-03-01T09:30:00Z, 2026-03-01 (UTC) or 2h
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    pub since: Option<i64>,
}

/// Gives microseconds since 1970.
fn parse_since(text: &str) -> Result<i64, &'static str> {
    let ago = || {
        let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
        let (_, seconds) = [("s", 1), ("m", 60), ("h", 3600), ("d", 86400)]
            .into_iter()
            .find(|it| it.0 == unit)?;
        let span = Duration::from_secs(number.parse::<u64>().ok()?.checked_mul(seconds)?);
        Some(
            SystemTime::now()
                .checked_sub(span)?
                .duration_since(UNIX_EPOCH)
                .ok()?
                .as_micros() as i64,
        )
    };
    let at = ["", "T00:00:00Z"]
        .iter()
        .find_map(|rest| line::microseconds(&format!("{text}{rest}")));
    at.or_else(ago).ok_or(
        "expected a time with its zone, such as 2026-03-01T09:30:00Z, a date, or an age such as 2h",
    )
}

/// Reads the files into `gathered`. Fails if none of them is a tracer's.
fn gather(files: &[PathBuf], gathered: &mut Gathered) -> Result<Reading> {
    let reading = read::all(files, &mut |json| {
        let line: Line =
            serde_json::from_slice(json).map_err(|_| "has a field that cannot be read")?;
        gathered.has_tracer |= matches!(&*line.record, "ready" | "stats");
        match &*line.record {
            "incident" | "mismatch" | "event" | "stuck" => gathered.add(line),
            // A bundle has a part of this name too.
            "process" if line.state.is_some() => gathered.add(line),
            _ => Ok(()),
        }
    });
    if gathered.records == 0 && !gathered.has_tracer {
        let whys = reading.problems.iter().take(text::LISTED);
        let whys = String::from_iter(whys.map(|problem| format!("\n  {problem}")));
        return Err(Error::BadInput(format!(
            "no file holds a record of `rdmatrace --json`{whys}"
        )));
    }
    Ok(reading)
}

/// Reads the records of jobs that ended well, and gives each kind of failure that they had.
pub(crate) fn expected(known_good: &[PathBuf]) -> Result<Expected> {
    let mut good = Gathered::default();
    if !known_good.is_empty() {
        gather(known_good, &mut good)?
            .problems
            .iter()
            .for_each(warn);
    }
    Ok(good.kinds())
}

#[derive(Serialize)]
struct Report {
    schema: u32,
    files: u64,
    hosts: usize,
    records: u64,
    clock_skew_ms: u32,
    /// The attempts that failed.
    jobs: Vec<Finding>,
    survived: Vec<Survived>,
    /// The files that were not read whole, or whose tracer missed something.
    problems: Vec<Problem>,
}

impl Command {
    pub(crate) fn run(self) -> Result<()> {
        self.write(io::BufWriter::new(io::stdout().lock()))
    }

    /// Reads the files, and writes the report. Fails after that if it found no failed job, and one
    /// may be in what it could not read.
    pub fn write(&self, mut out: impl Write) -> Result<()> {
        let mut gathered = Gathered::default();
        gathered.expected = expected(&self.known_good)?;
        let Reading { files, problems } = gather(&self.files, &mut gathered)?;
        let (hosts, records) = (gathered.hosts.len(), gathered.records);
        let is_wanted = |job: &Option<Arc<str>>| {
            // An array's id takes each of its tasks.
            let is_it = |name: &str, id: &str| {
                name.strip_prefix(id)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
            };
            (self.job.as_deref())
                .is_none_or(|id| job.as_deref().is_some_and(|name| is_it(name, id)))
        };
        if let Some(id) = self
            .job
            .as_ref()
            .filter(|_| !gathered.processes.keys().any(|key| is_wanted(&key.job)))
        {
            return Err(Error::BadInput(format!(
                "no record is of the job {}",
                id.escape_debug()
            )));
        }
        let mut verdicts = episode::judge(gathered, i64::from(self.clock_skew_ms) * 1000);
        let is_recent = |time: i64| self.since.is_none_or(|since| time >= since);
        verdicts
            .failed
            .retain(|it| is_wanted(&it.job) && is_recent(it.first.time));
        verdicts.survived.retain_mut(|it| {
            it.failures.retain(|failure| is_recent(failure.last));
            is_wanted(&it.job) && !it.failures.is_empty()
        });
        let report = Report {
            schema: SCHEMA,
            files,
            hosts,
            records,
            clock_skew_ms: self.clock_skew_ms,
            jobs: verdicts.failed,
            survived: verdicts.survived,
            problems,
        };
        if self.json {
            serde_json::to_writer_pretty(&mut out, &report).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            text::write(
                &mut out,
                (&report.jobs, &report.survived),
                &report.problems,
                report.clock_skew_ms,
            )?;
            writeln!(out, "Files: {files}; hosts: {hosts}; records: {records}.")?;
        }
        out.flush()?;
        match report.jobs.is_empty() && !report.problems.is_empty() {
            true => Err(Error::CannotRun(
                "cannot tell whether a job failed, since some records were not read".into(),
            )),
            false => Ok(()),
        }
    }
}
