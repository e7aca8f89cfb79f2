//! JSON lines: the tracer's records, a bundle's, and messages that a log collector wrapped.

use rdmatrace_model::{
    bundle::{self, Part},
    record,
};
use serde::Deserialize;
use serde_json::Value;

use super::{NewerFormat, Source, template::Effect};
use crate::{
    Bundle,
    line::{Entry, LONGEST_LINE, Line, Time, clean, printable},
    pattern::pattern,
    recognise::record::Record,
};

const MOST_WRAPPINGS: u8 = 3;

fn first_value(text: &str) -> serde_json::Result<Value> {
    Value::deserialize(&mut serde_json::Deserializer::from_str(text))
}

impl Source<'_> {
    /// Reads the line if it is JSON, and says whether it was.
    pub(super) fn json(&mut self, raw: &[u8]) -> bool {
        if self.wrapped.is_none() && !pattern!(r#""|&quot;"#).is_in(raw) {
            return false;
        }
        let text = String::from_utf8_lossy(raw).replace("&quot;", "\"");
        if let Some(start) = self.wrapped.take() {
            if !text.contains("\"type\"") {
                self.gather(start + text.trim_start_matches(['>', ' ']));
                return true;
            }
            self.broken_record("it does not end");
        }
        if self.unwrap(&text, 0) {
            return true;
        }
        let Some(start) = pattern!(r#""type": ?"(?:incident|mismatch)""#).span(&text) else {
            return false;
        };
        self.gather(format!("{{{}", &text[start.start..]));
        true
    }

    fn gather(&mut self, text: String) {
        self.effect = Effect::Unique;
        match first_value(&text) {
            Ok(value) => drop(self.record(&value, &text)),
            Err(error) if error.is_eof() && text.len() < LONGEST_LINE >> 4 => {
                self.wrapped = Some(text)
            }
            Err(error) => self.broken_record(error),
        }
    }

    fn unwrap(&mut self, text: &str, depth: u8) -> bool {
        let Some(start) = pattern!(r#"\{ *""#).span(text).map(|span| span.start) else {
            return false;
        };
        let Ok(value) = first_value(&text[start..]) else {
            return false;
        };
        if self.record(&value, &text[start..]) {
            return true;
        }
        // With a failure of its own before it, the object is only that line's detail.
        let is_detail = pattern!(r"(?i)fail|ibv_").is_in(&text[..start]);
        let Some(entry) = Entry::of(&value).filter(|_| !is_detail) else {
            return false;
        };
        let prefix = clean(&text.as_bytes()[..start]).to_ascii_lowercase();
        let stamp = entry
            .stamp
            .or_else(|| Time::stamp(&prefix).map(String::from));
        (self.stamp, self.host) = (stamp.or(self.stamp.take()), entry.host.or(self.host.take()));
        if depth >= MOST_WRAPPINGS || !self.unwrap(&String::from_utf8_lossy(&entry.text), depth + 1)
        {
            self.message(&entry.text);
        }
        true
    }

    /// Reads the value if it is one of the tracer's records, and says whether it was.
    fn record(&mut self, value: &Value, text: &str) -> bool {
        match value["type"].as_str() {
            // Other programs have records of this type too.
            Some("event")
                if !value["wc_status"].is_string() && !value["event"].is_string()
                    || !value["host"].is_string() =>
            {
                return false;
            }
            Some("incident" | "mismatch" | "event") => match Record::deserialize(value) {
                Ok(record) => self.incident(&record, text),
                Err(error) => self.broken_record(error),
            },
            Some("lost") => {
                let lost =
                    "the tracer dropped the detail of some failures, so the first may be missing";
                self.aggregator.note(lost.into());
            }
            Some("stats") if value["failures"].is_u64() => {
                self.check_version(value, record::SCHEMA)
            }
            Some("bundle") if value["rdmatrace"].is_string() => {
                self.check_version(value, bundle::SCHEMA);
                self.bundle_part(value);
            }
            Some("process" | "device") if self.has_bundle => self.bundle_part(value),
            _ => return false,
        }
        self.effect = Effect::Unique;
        true
    }

    fn check_version(&mut self, value: &Value, newest: u32) {
        if let Some(version) = value["schema"]
            .as_u64()
            .filter(|&version| version > newest.into())
        {
            self.refusal = Some(NewerFormat { version, newest });
        }
    }

    fn incident(&mut self, record: &Record, text: &str) {
        if let Some(report) = record.report() {
            self.flush();
            let mut occurrence =
                self.occurrence(report, Line::new(clean(printable(text).as_bytes())));
            let wall = record.time.as_ref().map(|time| time.to_ascii_lowercase());
            let wall = wall.as_deref().and_then(Time::stamp).and_then(Time::parse);
            occurrence.time = wall.or(record.first_ns.map(Time::uptime));
            occurrence.host = record
                .host
                .as_deref()
                .and_then(Entry::host)
                .or(occurrence.host);
            occurrence.process = record.pid.map(|pid| format!("{:?} {pid}", record.host));
            self.add(occurrence);
        }
    }

    fn bundle_part(&mut self, value: &Value) {
        match (
            Part::deserialize(value),
            &mut self.aggregator.diagnosis.bundle,
        ) {
            _ if self.refusal.is_some() => {}
            (Ok(Part::Bundle(host)), kept @ None) => {
                *kept = Some(Bundle {
                    host,
                    ..Bundle::default()
                });
                self.has_bundle = true;
            }
            (Ok(Part::Bundle(_)), Some(_)) => {
                self.has_bundle = false;
                self.aggregator.note(
                    "there are several bundles, and only the first was used to rank causes".into(),
                );
            }
            (Ok(part), kept) => kept.iter_mut().for_each(|bundle| bundle.add(part.clone())),
            (Err(error), _) => self.broken_record(error),
        }
    }
}
