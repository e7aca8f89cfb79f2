//! Keeps the earliest of each kind of failure, so that memory does not grow with the records.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr, sync::Arc};

use chrono::DateTime;
use rdmatrace_model::{completion::NOTICES, errno::Errno, job::Job};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use serde_json::Value;

use super::failure::{Failure, Reach};

/// A port that flaps is remembered once for each such span, so that each job finds its own.
const SPAN_US: i64 = 60_000_000;

type Text<'a> = Option<Cow<'a, str>>;

/// The fields of a record that a report needs.
#[derive(Deserialize)]
pub(super) struct Line<'a> {
    #[serde(rename = "type", borrow)]
    pub record: Cow<'a, str>,
    pub count: Option<u64>,
    pub schema: Option<u32>,
    pub lost_events: Option<u64>,
    time: Text<'a>,
    host: Text<'a>,
    job: Option<Value>,
    /// The `stats` record has a number here.
    benign: Option<Value>,
    verb: Text<'a>,
    errno: Option<Errno>,
    kind: Text<'a>,
    wc_status: Text<'a>,
    event: Text<'a>,
    cause: Text<'a>,
    origin: Text<'a>,
    device: Text<'a>,
    pid: Option<u32>,
    qp_num: Option<u32>,
    peer: Option<IpAddr>,
    within_ns: Option<u64>,
    #[serde(default)]
    evidence: Evidence,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Evidence {
    peer: Option<IpAddr>,
    side: Option<String>,
    addresses: Box<[IpAddr]>,
}

/// A host, a name, a cause, a device, and for a device's event a span of time.
type Kind = (Arc<str>, Arc<str>, Arc<str>, Option<Arc<str>>, i64);

#[derive(Default)]
pub(super) struct Failures(FxHashMap<Kind, Failure>);

impl Failures {
    fn add(&mut self, mut new: Failure) {
        let span = if new.reach == Reach::Device {
            new.time / SPAN_US
        } else {
            0
        };
        let kind = (
            new.host.clone(),
            new.what.clone(),
            new.cause.clone(),
            new.device.clone(),
            span,
        );
        if let Some(known) = self.0.get_mut(&kind) {
            let count = known.count.saturating_add(new.count);
            (known.count, new.count) = (count, count);
            if (known.time, known.pid) <= (new.time, new.pid) {
                return;
            }
        }
        self.0.insert(kind, new);
    }

    pub(super) fn into_vec(self) -> Vec<Failure> {
        self.0.into_values().collect()
    }
}

#[derive(Default)]
pub(super) struct JobRecords {
    pub failures: Failures,
    /// Each host that it ran on, with a device that it opened there. Benign records show these too.
    pub places: FxHashSet<(Arc<str>, Option<Arc<str>>)>,
}

#[derive(Default)]
pub(super) struct Gathered {
    pub jobs: BTreeMap<Option<Arc<str>>, JobRecords>,
    pub of_devices: Failures,
    pub hosts: FxHashSet<Arc<str>>,
    pub records: u64,
    /// Some file is a tracer's, though it may have seen nothing.
    pub has_tracer: bool,
    words: FxHashSet<Arc<str>>,
}

fn shared(known: &mut FxHashSet<Arc<str>>, text: &str) -> Arc<str> {
    known.get(text).cloned().unwrap_or_else(|| {
        let new = Arc::<str>::from(text);
        known.insert(new.clone());
        new
    })
}

impl Gathered {
    /// Takes an incident, a mismatch or an event, or says what it lacks.
    pub(super) fn add(&mut self, line: Line) -> Result<(), &'static str> {
        let (time, host) = line
            .time
            .zip(line.host)
            .ok_or("has no time or no host, as in the records of rdmatrace 0.1")?;
        let time = DateTime::parse_from_rfc3339(&time)
            .map_err(|_| "has a time that is not RFC 3339")?
            .timestamp_micros();
        let job = match line.job {
            None => Job::default(),
            // A collector may put a job's name there.
            Some(Value::String(name)) => Job {
                slurm_job: Some(name),
                ..Job::default()
            },
            Some(Value::Number(id)) => Job {
                slurm_job: Some(id.to_string()),
                ..Job::default()
            },
            Some(job) => Job::deserialize(job).map_err(|_| "has a job that cannot be read")?,
        };
        self.records += 1;
        let (host, mut word) = (shared(&mut self.hosts, &host), |text: &str| {
            shared(&mut self.words, text)
        });
        let device = line.device.as_deref().map(&mut word);
        let records = self.jobs.entry(job.name().map(&mut word)).or_default();
        records.places.insert((host.clone(), device.clone()));
        let is_notice = NOTICES
            .iter()
            .any(|notice| Some(notice.1) == line.event.as_deref());
        if is_notice || line.benign == Some(Value::Bool(true)) {
            return Ok(());
        }
        let call = line
            .verb
            .zip(line.errno)
            .map(|(verb, errno)| format!("{verb} {errno}").into());
        let what = word(
            &line
                .wc_status
                .or(line.event)
                .or(call)
                .or(line.kind)
                .unwrap_or("unknown".into()),
        );
        let cause = word(line.cause.as_deref().unwrap_or("unknown"));
        let failure = Failure {
            reach: Reach::of(
                &what,
                &cause,
                line.evidence.side.as_deref() == Some("responder"),
            ),
            host,
            time,
            what,
            cause,
            device,
            within: (line.within_ns.unwrap_or(0) / 1000) as i64,
            count: line.count.unwrap_or(1),
            origin: line.origin.as_deref().map(word),
            pid: line.pid,
            rank: job.rank,
            qp_num: line.qp_num,
            peer: line
                .peer
                .or(line.evidence.peer)
                .map(|peer| peer.to_canonical()),
            addresses: line.evidence.addresses,
        };
        match failure.reach {
            Reach::Device => self.of_devices.add(failure),
            _ => records.failures.add(failure),
        }
        Ok(())
    }
}
