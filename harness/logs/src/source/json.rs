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
    line::{LONGEST_LINE, Line, Time, clean, printable},
    pattern::pattern,
    recognise::record::Record,
};

const MESSAGE_KEYS: [&str; 9] = [
    "log",
    "message",
    "MESSAGE",
    "msg",
    "textPayload",
    "line",
    "text",
    "body",
    "_raw",
];
const TIME_KEYS: [&str; 5] = ["time", "timestamp", "@timestamp", "ts", "asctime"];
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
        if self.unwrap(&text, None, 0) {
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

    fn unwrap(&mut self, text: &str, time: Option<&str>, depth: u8) -> bool {
        let Some(start) = pattern!(r#"\{ *""#).span(text).map(|span| span.start) else {
            return false;
        };
        let Ok(value) = first_value(&text[start..]) else {
            return false;
        };
        if self.record(&value, &text[start..]) {
            return true;
        }
        let field = |keys: &[&str]| keys.iter().find_map(|key| value.get(key)?.as_str());
        // With a failure of its own before it, the object is only that line's detail.
        let is_detail = pattern!(r"(?i)fail|ibv_").is_in(&text[..start]);
        let Some(message) = field(&MESSAGE_KEYS).filter(|_| !is_detail) else {
            return false;
        };
        let stamp = field(&TIME_KEYS).unwrap_or(&text[..start]);
        let stamp = clean(stamp.as_bytes()).to_ascii_lowercase();
        let time = Time::stamp(&stamp).or(time);
        if depth >= MOST_WRAPPINGS || !self.unwrap(message, time, depth + 1) {
            // Structured loggers keep the error in a field of its own.
            let error = ["errno", "error", "err"]
                .iter()
                .find_map(|key| Some(format!(" {key}: {}", value.get(key)?)));
            let error = error.unwrap_or_default().replace('"', "");
            self.message((message.trim_end().to_owned() + &error).as_bytes(), time);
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
                self.occurrence(report, Line::new(clean(printable(text).as_bytes())), None);
            occurrence.time = record.first_ns.map(Time::uptime);
            occurrence.process = record.pid.map(|pid| pid.to_string());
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
