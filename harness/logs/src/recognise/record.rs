//! The tracer's records, as JSON and as its lines for people.

use rdmatrace_input::pattern;
use rdmatrace_model::{cause::Cause, errno::Errno, record::MismatchKind};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Report;
use crate::{Software, Symptom, Trace, details::is_name, line::Line};

const LONGEST_CHAIN: usize = 32;

/// An incident, a mismatch or an event, of which a person may have pasted only some fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Record {
    verb: Option<String>,
    errno: Option<Errno>,
    kind: Option<MismatchKind>,
    wc_status: Option<String>,
    event: Option<String>,
    origin: Option<String>,
    chain: Vec<String>,
    cause: Option<String>,
    evidence: Map<String, Value>,
    benign: bool,
    count: Option<u64>,
    device: Option<String>,
    #[serde(alias = "time_ns")]
    pub first_ns: Option<u64>,
    pub pid: Option<u64>,
    pub time: Option<String>,
    pub host: Option<String>,
}

impl Record {
    /// Returns the record's failure, unless the record is benign or empty.
    pub fn report(&self) -> Option<Report> {
        let verb = self.verb.clone().filter(|verb| is_name(verb));
        let named = self
            .wc_status
            .as_deref()
            .or(self.event.as_deref())
            .and_then(Symptom::named);
        if self.benign
            || (named.is_none() && verb.is_none() && self.errno.is_none() && self.kind.is_none())
        {
            return None;
        }
        let callers = self
            .chain
            .iter()
            .skip_while(|name| Some(*name) == self.origin.as_ref());
        let names = self
            .origin
            .iter()
            .chain(callers)
            .filter_map(|name| name.split('.').next());
        let cause = self.cause.as_deref().and_then(Cause::named);
        let mut report = Report {
            symptom: named.clone().unwrap_or(Symptom {
                verb: verb.map(Into::into),
                errno: self.errno,
                mismatch: self.kind,
                ..Symptom::default()
            }),
            trace: Some(Trace {
                chain: names
                    .filter(|name| is_name(name))
                    .take(LONGEST_CHAIN)
                    .map(String::from)
                    .collect(),
                cause,
            })
            // For a completion or an event, `unknown` rules no cause out.
            .filter(|_| named.is_none() || cause.is_some()),
            software: Some(Software::Rdmatrace),
            count: self.count.filter(|&count| count > 0),
            ..Report::default()
        };
        for (key, value) in &self.evidence {
            report.details.set_json(key, value);
        }
        report
            .details
            .set("device", self.device.as_deref().unwrap_or_default());
        Some(report)
    }
}

/// Recognises a line of the tracer's text output.
pub fn from_text(line: &Line) -> Option<Report> {
    if !line.text.contains("; cause: ") {
        return None;
    }
    let [device, verb, errno, times, again, chain, cause, evidence] = pattern!(
        r"(?: on (\w+))?: (\w+) failed with (\w+)(?: (\d+) times| again \(\+(\d+)\))? in ([\w <.]*); ",
        r"cause: (\w+)(?: \(([^)]*)\))?"
    )
    .groups(&line.text)?;
    let pairs = evidence.split(' ').filter_map(|pair| pair.split_once('='));
    let record = Record {
        verb: Some(verb.into()),
        errno: errno.parse().ok(),
        chain: chain.split(" < ").map(String::from).collect(),
        cause: Some(cause.into()),
        evidence: pairs
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
        count: times.parse().or(again.parse()).ok(),
        device: Some(device.into()),
        ..Record::default()
    };
    // A harmless probe gives an empty report: after `None`, the other recognisers would match it.
    let is_probe = cause != "unknown" && Cause::named(cause).is_none_or(|known| !known.provable);
    if is_probe {
        Some(Report::default())
    } else {
        record.report()
    }
}
