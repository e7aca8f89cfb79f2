//! A tracer that a test runs inside its guest.

use std::{
    fs,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{Background, Records, each, items, read, sh, spawn, within};

/// The file that gets the tracer's standard output.
pub const RECORDS: &str = "/tmp/records.jsonl";
const COMPLAINTS: &str = "/tmp/complaints";
/// Where `--metrics` listens by default.
pub const METRICS: &str = "127.0.0.1:9779";
/// The tracer's budget for resident memory.
pub const MOST_RESIDENT_KIB: u64 = 32 << 10;

pub struct Tracer {
    pub process: Background,
    /// How long it took to become ready.
    pub start: Duration,
}

impl Tracer {
    /// Starts `rdmatrace --json OPTIONS`, and waits until it is ready.
    #[track_caller]
    pub fn start(options: &str) -> Self {
        Self::launch(options, RECORDS).ready()
    }

    /// Starts it with its output in `sink`, from which the records must reach [`RECORDS`].
    pub fn launch(options: &str, sink: &str) -> Self {
        fs::write(RECORDS, "").unwrap();
        Self {
            process: spawn!("exec rdmatrace --json {options} >{sink} 2>{COMPLAINTS}"),
            start: Duration::ZERO,
        }
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        let (began, is_ready) = (Instant::now(), || records().of_type("ready").count() > 0);
        within(900, || is_ready() || self.process.has_ended());
        assert!(is_ready(), "the tracer did not start: {}", complaints());
        Self {
            start: began.elapsed(),
            ..self
        }
    }

    /// Interrupts it, and gives all its records.
    #[track_caller]
    pub fn stop(mut self) -> Records {
        self.process.signal(Signal::SIGINT);
        assert_eq!(self.process.wait(), Some(0), "{}", complaints());
        records()
    }

    pub fn resident_kib(&self) -> u64 {
        let status = read(format!("/proc/{}/status", self.process.pid()));
        let line = status
            .lines()
            .find(|line| line.starts_with("VmRSS"))
            .unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }
}

/// The records so far.
pub fn records() -> Records {
    Records::parse(&read(RECORDS))
}

/// The tracer's standard error so far.
pub fn complaints() -> String {
    read(COMPLAINTS)
}

/// Waits until a record meets the condition.
#[track_caller]
pub fn await_record(seconds: u64, condition: impl Fn(&Value) -> bool) {
    within(seconds, || records().has(&condition));
}

/// What the tracer's endpoint serves.
#[track_caller]
pub fn scrape() -> String {
    sh!("curl -sSf --noproxy '*' --max-time 60 http://{METRICS}/metrics")
}

/// The sum of the series whose name, after `rdmatrace_`, starts so, and whose line has `label`.
#[track_caller]
pub fn metric(name: &str, label: &str) -> u64 {
    let (all, name) = (scrape(), format!("rdmatrace_{name}"));
    let lines = all
        .lines()
        .filter(|line| line.starts_with(&name) && line.contains(label));
    lines
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

/// These fields of each job that `rdmatrace report ARGUMENTS` says has failed.
#[track_caller]
pub fn failed_jobs(arguments: &str, paths: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&sh!("rdmatrace report --json {arguments}")).unwrap();
    each(items(&report["jobs"]), paths)
}
