//! Finds the JSON objects in lines: behind a prefix, inside a collector's own, or over several lines.

use serde::Deserialize;
use serde_json::Value;

use crate::{clean::clean, entry::Entry, pattern, text::LONGEST_LINE, time::Time};

const MOST_WRAPPINGS: u8 = 3;

/// Takes the objects of one text.
pub trait Objects {
    /// Holds the start of a record that goes on in the next line.
    fn unfinished(&mut self) -> &mut Option<String>;
    /// Reads the value if it is one of the tracer's records, and says whether it was.
    fn record(&mut self, value: &Value, text: &str) -> bool;
    /// Takes what a collector says of the record or the message that comes next.
    fn envelope(&mut self, stamp: Option<String>, host: Option<String>);
    /// Takes a message that a collector wrapped, and that is no record.
    fn message(&mut self, text: &[u8]);
    /// Notes a record that cannot be read.
    fn broken_record(&mut self, why: &str);

    /// Reads the line if it is JSON, and says whether it was.
    fn json(&mut self, raw: &[u8]) -> bool {
        if self.unfinished().is_none() && !pattern!(r#""|&quot;"#).is_in(raw) {
            return false;
        }
        let text = String::from_utf8_lossy(raw).replace("&quot;", "\"");
        if let Some(start) = self.unfinished().take() {
            if !text.contains("\"type\"") {
                gather(self, start + text.trim_start_matches(['>', ' ']));
                return true;
            }
            self.broken_record("it does not end");
        }
        if unwrap(self, &text, 0) {
            return true;
        }
        let kinds = pattern!(
            r#""type": ?"(?:incident|mismatch|stuck|(?:event|process)",\s*(?:$|"(?:wc_status|event|state)"))"#
        );
        let Some(start) = kinds.span(&text) else {
            return false;
        };
        gather(self, format!("{{{}", &text[start.start..]));
        true
    }
}

fn first_value(text: &str) -> serde_json::Result<Value> {
    Value::deserialize(&mut serde_json::Deserializer::from_str(text))
}

fn gather(objects: &mut (impl Objects + ?Sized), text: String) {
    match first_value(&text) {
        Ok(value) => drop(objects.record(&value, &text)),
        Err(error) if error.is_eof() && text.len() < LONGEST_LINE >> 4 => {
            *objects.unfinished() = Some(text)
        }
        Err(error) => objects.broken_record(&error.to_string()),
    }
}

fn unwrap(objects: &mut (impl Objects + ?Sized), text: &str, depth: u8) -> bool {
    let Some(start) = pattern!(r#"\{ *""#).span(text).map(|span| span.start) else {
        return false;
    };
    let Ok(value) = first_value(&text[start..]) else {
        return false;
    };
    if objects.record(&value, &text[start..]) {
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
    objects.envelope(stamp, entry.host);
    let inner = String::from_utf8_lossy(&entry.text);
    if depth >= MOST_WRAPPINGS || !unwrap(objects, &inner, depth + 1) {
        objects.message(&entry.text);
    }
    true
}
