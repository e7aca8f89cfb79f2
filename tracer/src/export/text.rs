//! A record as one line for people.

use std::io::{self, Write};

use crate::record::{Caller, Evidence, MismatchKind, Record};

pub(crate) fn write(out: &mut impl Write, record: &Record) -> io::Result<()> {
    match record {
        Record::Ready => write!(out, "tracing RDMA system calls; Ctrl-C stops")?,
        Record::Incident(incident) => {
            write_caller(out, incident.first_ns, &incident.caller)?;
            write!(out, "{} failed with {}", incident.verb, incident.errno)?;
            match (incident.count, incident.id == incident.first_ns) {
                (1, true) => {}
                (count, true) => write!(out, " {count} times")?,
                (count, false) => write!(out, " again (+{count})")?,
            }
            write!(
                out,
                " in {}; cause: {}",
                incident.chain.join(" < "),
                incident.cause
            )?;
            write_evidence(out, &incident.evidence)?;
            if let Some(remedy) = &incident.remedy {
                write!(out, "; {remedy}")?;
            }
        }
        Record::Mismatch(mismatch) => {
            write_caller(out, mismatch.time_ns, &mismatch.caller)?;
            write!(out, "mismatch: {}", describe(mismatch.kind))?;
            for (word, name) in [("at", &mismatch.verb), ("in", &mismatch.origin)] {
                name.iter()
                    .try_for_each(|name| write!(out, ", {word} {name}"))?;
            }
            write_evidence(out, &mismatch.evidence)?;
        }
        Record::Return {
            function,
            value,
            tid,
            ..
        } => write!(out, "{tid}: {function} returned {value:#x}")?,
        Record::Lost { count } => write!(
            out,
            "{count} more failures were counted, but their detail was dropped"
        )?,
        Record::Stats(stats) => {
            write!(
                out,
                "{} failed calls, {} of them benign, {} without detail",
                stats.failures, stats.benign, stats.lost
            )?;
        }
        Record::Other => return Ok(()),
    }
    writeln!(out)
}

fn describe(kind: MismatchKind) -> &'static str {
    match kind {
        MismatchKind::OutlivedDestroy => "an object outlived a successful destroy",
        MismatchKind::OutlivedProcess => "an object outlived the closing of its device",
        MismatchKind::FailedCreateKept => "a failed create kept something",
        MismatchKind::Swallowed => "a driver error was swallowed",
        MismatchKind::BadStatus => "the status is neither success nor an errno",
        MismatchKind::CountsDiffer => {
            "the kernel no longer tracks objects that the application holds"
        }
    }
}

/// Names are escaped, since a process can put a new line or a terminal sequence in them.
fn write_caller(out: &mut impl Write, time_ns: u64, caller: &Caller) -> io::Result<()> {
    write!(
        out,
        "[{:.3}] {}[{}/{}]",
        time_ns as f64 / 1e9,
        caller.comm.escape_debug(),
        caller.pid,
        caller.tid
    )?;
    for (word, name) in [("in", &caller.cgroup), ("on", &caller.device)] {
        name.iter()
            .try_for_each(|name| write!(out, " {word} {}", name.escape_debug()))?;
    }
    write!(out, ": ")
}

fn write_evidence(out: &mut impl Write, evidence: &Evidence) -> io::Result<()> {
    let pairs = evidence.iter().map(|(name, value)| match value.as_str() {
        Some(text) => format!("{name}={text}"),
        None => format!("{name}={value}"),
    });
    if evidence.is_empty() {
        Ok(())
    } else {
        write!(out, " ({})", pairs.collect::<Vec<_>>().join(" "))
    }
}
