//! Where a bundle's records come from: a file, the service's journal, or a tracer of its own.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use rdmatrace_fleet::read;
use rdmatrace_model::{job::Stamp, record::Record};
use serde::Serialize;

use crate::{
    error::{Error, Result},
    export::spool::warn,
};

/// Of the records that may be the job's.
const MOST_CANDIDATES: usize = 10_000;
const LONGEST_LINE: u64 = 1 << 20;

/// A failure, with its time, host and job.
#[derive(Clone, Serialize)]
pub(super) struct Stamped {
    #[serde(flatten)]
    pub record: Record,
    #[serde(flatten)]
    pub stamp: Stamp,
}

impl Stamped {
    /// Returns `None` for a line that tells of no failure.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let record = serde_json::from_slice(line).ok()?;
        let is_failure = match &record {
            Record::Incident(incident) => !incident.benign,
            Record::Event(event) => !event.benign,
            other => matches!(other, Record::Mismatch(_)),
        };
        let stamp = serde_json::from_slice(line).ok().filter(|_| is_failure)?;
        Some(Self { record, stamp })
    }
}

/// The latest failures that are wanted.
pub(super) fn latest(
    mut input: impl BufRead,
    mut is_wanted: impl FnMut(&Stamped) -> bool,
) -> io::Result<Vec<Stamped>> {
    let (mut kept, mut line) = (VecDeque::new(), Vec::new());
    while (input.by_ref().take(LONGEST_LINE)).read_until(b'\n', &mut line)? > 0 {
        keep(&mut kept, Stamped::parse(&line).filter(&mut is_wanted));
        line.clear();
    }
    Ok(kept.into())
}

/// Reads a file in any form that `report` reads.
pub(super) fn from_file(
    path: &Path,
    mut is_wanted: impl FnMut(&Stamped) -> bool,
) -> Result<Vec<Stamped>> {
    let (mut kept, mut has_records) = (VecDeque::new(), false);
    let reading = read::all(&[path.into()], &mut |json| {
        has_records = true;
        keep(&mut kept, Stamped::parse(json).filter(&mut is_wanted));
        Ok(())
    });
    match reading.problems.first() {
        Some(problem) if !has_records => return Err(Error::BadInput(problem.to_string())),
        _ => reading.problems.iter().for_each(warn),
    }
    Ok(kept.into())
}

fn keep(kept: &mut VecDeque<Stamped>, new: Option<Stamped>) {
    kept.extend(new);
    if kept.len() > MOST_CANDIDATES {
        kept.pop_front();
    }
}

/// What `rdmatrace.service` has printed in the last day.
pub(super) fn from_journal(is_wanted: impl FnMut(&Stamped) -> bool) -> io::Result<Vec<Stamped>> {
    let options = [
        "--unit=rdmatrace",
        "--output=cat",
        "--since=-24h",
        "--lines=10000",
    ];
    let printed = Command::new("journalctl").args(options).output()?.stdout;
    latest(&printed[..], is_wanted)
}

/// Starts a tracer that marks the records of this process's descendants, and that ends when its
/// standard input does. Returns once it is ready.
pub(super) fn start_tracer() -> Result<(Child, BufReader<ChildStdout>)> {
    let cannot_trace =
        |error: io::Error| Error::CannotRun(format!("cannot start the tracer: {error}"));
    // A process whose parent ends then stays a descendant.
    nix::sys::prctl::set_child_subreaper(true).map_err(|error| cannot_trace(error.into()))?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("rdmatrace").args(["--json", "--for-bundle"]);
    // Ctrl-C is for the job, and must not end the tracer before the job's last records.
    command.process_group(0);
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut tracer = started.map_err(cannot_trace)?;
    let mut records = BufReader::new(tracer.stdout.take().expect("stdout is piped"));
    let is_ready = |line: String| matches!(serde_json::from_str(&line), Ok(Record::Ready));
    if records
        .by_ref()
        .lines()
        .map_while(io::Result::ok)
        .any(is_ready)
    {
        return Ok((tracer, records));
    }
    let _ = tracer.wait();
    Err(Error::CannotRun(
        "the command was not run, since it cannot be traced: leave it out to gather the rest"
            .into(),
    ))
}
