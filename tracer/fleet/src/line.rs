//! The fields of a record that a report needs.

use std::{borrow::Cow, net::IpAddr};

use chrono::{DateTime, FixedOffset};
use rdmatrace_model::{completion::NOTICES, errno::Errno, job::Job, outcome::Gravity};
use serde::Deserialize;
use serde_json::Value;

type Text<'a> = Option<Cow<'a, str>>;

/// A record of any type.
#[derive(Deserialize)]
pub(super) struct Line<'a> {
    #[serde(rename = "type", borrow)]
    pub record: Cow<'a, str>,
    pub count: Option<u64>,
    pub time: Text<'a>,
    pub host: Text<'a>,
    pub uid: Option<u32>,
    job: Option<Value>,
    /// The `stats` record has a number here.
    benign: Option<Value>,
    verb: Text<'a>,
    errno: Option<Errno>,
    kind: Text<'a>,
    wc_status: Text<'a>,
    pub event: Text<'a>,
    cause: Text<'a>,
    pub origin: Text<'a>,
    pub device: Text<'a>,
    pub port: Option<u32>,
    pub pid: Option<u32>,
    pub qp_num: Option<u32>,
    peer: Option<IpAddr>,
    pub within_ns: Option<u64>,
    first_ns: Option<u64>,
    last_ns: Option<u64>,
    pub state: Text<'a>,
    pub exit_code: Option<i32>,
    pub signal: Option<Value>,
    pub unresolved: Option<Vec<String>>,
    #[serde(default)]
    pub devices: Vec<String>,
    #[serde(default)]
    pub evidence: Evidence,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Evidence {
    peer: Option<IpAddr>,
    pub side: Option<String>,
    pub addresses: Box<[IpAddr]>,
    /// The processes that had a device open as it failed.
    pub pids: Option<Vec<u32>>,
}

/// Reads a time with its offset from UTC, as microseconds since 1970.
pub fn microseconds(text: &str) -> Option<i64> {
    let time =
        DateTime::parse_from_rfc3339(text).or_else(|_| text.parse::<DateTime<FixedOffset>>());
    Some(time.ok()?.timestamp_micros())
}

impl Line<'_> {
    pub fn job(&self) -> Option<Job> {
        // A collector may put a job's name there.
        let named = |name: String| Job {
            slurm_job: Some(name),
            ..Job::default()
        };
        match &self.job {
            None => Some(Job::default()),
            Some(Value::String(name)) => Some(named(name.clone())),
            Some(Value::Number(id)) => Some(named(id.to_string())),
            Some(job) => Job::deserialize(job).ok(),
        }
    }

    /// A verb and an errno, a completion status, an event, or a kind of mismatch.
    pub fn what(&self) -> Cow<'_, str> {
        match (
            self.wc_status.as_ref().or(self.event.as_ref()),
            &self.verb,
            self.errno,
        ) {
            (Some(name), ..) => Cow::Borrowed(name),
            (_, Some(verb), Some(errno)) => format!("{verb} {errno}").into(),
            (_, Some(verb), _) if self.record == "stuck" => format!("{verb} stuck").into(),
            _ => self.kind.as_deref().unwrap_or("unknown").into(),
        }
    }

    pub fn cause(&self) -> &str {
        self.cause.as_deref().unwrap_or("unknown")
    }

    pub fn peer(&self) -> Option<IpAddr> {
        self.peer
            .or(self.evidence.peer)
            .map(|peer| peer.to_canonical())
    }

    /// The microseconds from the first failure that it counts to the last.
    pub fn span(&self) -> i64 {
        let span = self
            .last_ns
            .zip(self.first_ns)
            .map(|(last, first)| last.saturating_sub(first));
        (span.unwrap_or(0) / 1000) as i64
    }

    pub fn gravity(&self) -> Gravity {
        let is_notice = NOTICES
            .iter()
            .any(|notice| Some(notice.1) == self.event.as_deref());
        let own = match (&*self.record, self.verb.as_deref().zip(self.errno)) {
            _ if is_notice => Gravity::Nil,
            ("incident", Some((verb, errno))) => Gravity::of_call(verb, errno, self.cause()),
            ("event", _) => Gravity::of_event(&self.what(), self.cause()),
            ("stuck", _) => Gravity::Grave,
            _ => Gravity::Plain,
        };
        match self.benign {
            Some(Value::Bool(true)) => own.min(Gravity::Probe),
            _ => own,
        }
    }
}
