//! Where a bundle's incidents come from: a file, the service's journal, or a traced command.

use std::{
    collections::VecDeque,
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    error::{Error, Result},
    record::Record,
};

const KEPT: usize = 200;
const LONGEST_LINE: u64 = 1 << 20;

pub(crate) type Recent = VecDeque<Record>;

fn latest(mut input: impl BufRead) -> io::Result<Recent> {
    let (mut kept, mut line) = (Recent::new(), Vec::new());
    while input
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)?
        > 0
    {
        match serde_json::from_slice(&line) {
            Ok(Record::Incident(incident)) if incident.benign => {}
            Ok(Record::Event(event)) if event.benign => {}
            Ok(record @ (Record::Incident(_) | Record::Mismatch(_) | Record::Event(_))) => {
                kept.push_back(record)
            }
            _ => {}
        }
        if kept.len() > KEPT {
            kept.pop_front();
        }
        line.clear();
    }
    Ok(kept)
}

pub(crate) fn from_file(path: &Path) -> Result<Recent> {
    let read = File::open(path).and_then(|file| latest(BufReader::new(file)));
    read.map_err(|error| Error::BadInput(format!("{}: {error}", path.display())))
}

/// What `rdmatrace.service` has printed in the last day.
pub(crate) fn from_journal() -> io::Result<Recent> {
    let options = [
        "--unit=rdmatrace",
        "--output=cat",
        "--since=-24h",
        "--lines=10000",
    ];
    latest(&Command::new("journalctl").args(options).output()?.stdout[..])
}

/// Runs `command` under a tracer of its own. Its output goes to standard error, since standard
/// output may be the bundle.
pub(crate) fn of_command(program: &OsString, arguments: &[OsString]) -> Result<Recent> {
    let cannot_trace =
        |error: io::Error| Error::CannotRun(format!("cannot start the tracer: {error}"));
    let mut tracer = Command::new(std::env::current_exe().map_err(cannot_trace)?);
    tracer
        .arg0("rdmatrace")
        .arg("--json")
        .stdout(Stdio::piped());
    let mut tracer = tracer.spawn().map_err(cannot_trace)?;
    let mut records = BufReader::new(tracer.stdout.take().expect("stdout is piped"));
    if records
        .read_line(&mut String::new())
        .map_err(cannot_trace)?
        == 0
    {
        let _ = tracer.wait();
        return Err(Error::CannotRun(
            "the command was not run, since it cannot be traced: leave it out to gather the rest"
                .into(),
        ));
    }
    let reader = thread::spawn(|| latest(records));
    let ran = Command::new(program)
        .args(arguments)
        .stdout(io::stderr())
        .status();
    let _ = kill(Pid::from_raw(tracer.id() as i32), Signal::SIGINT);
    let _ = tracer.wait();
    ran.map_err(|error| Error::BadInput(format!("cannot run {}: {error}", program.display())))?;
    reader
        .join()
        .expect("reading does not panic")
        .map_err(cannot_trace)
}
