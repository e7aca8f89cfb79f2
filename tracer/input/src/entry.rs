//! One message as a log collector keeps it, with the collector's own fields.

use serde_json::{Map, Value};

use crate::{clean::clean, time::Time};

const MESSAGE_KEYS: [&str; 10] = [
    "log",
    "message",
    "msg",
    "textpayload",
    "line",
    "text",
    "body",
    "_raw",
    "content",
    "event.original",
];
const TIME_KEYS: [&str; 8] = [
    "__realtime_timestamp",
    "time",
    "timestamp",
    "ts",
    "asctime",
    "tsns",
    "_time",
    "date",
];
const HOST_KEYS: [&str; 8] = [
    "_hostname",
    "hostname",
    "host",
    "host.name",
    "node_name",
    "node",
    "instance",
    "pod",
];
/// Objects in which collectors nest those fields.
const NESTS: [&str; 5] = ["_source", "fields", "labels", "kubernetes", "jsonPayload"];
const LONGEST_HOST: usize = 253;

/// A message, with its time and host where the collector gives them.
#[derive(Clone, Default)]
pub struct Entry {
    pub text: Vec<u8>,
    /// As [`Time::parse`] takes it.
    pub stamp: Option<String>,
    pub host: Option<String>,
}

fn is_key(name: &str, key: &str) -> bool {
    name.trim()
        .trim_start_matches('@')
        .eq_ignore_ascii_case(key)
}

/// Whether a field or a column of this name holds the message.
pub fn is_message_key(name: &str) -> bool {
    MESSAGE_KEYS.iter().any(|key| is_key(name, key))
}

/// The first of `keys` whose value `read` takes, in the object or in one that it nests.
fn field<T>(
    object: &Map<String, Value>,
    keys: &[&str],
    read: impl Fn(&Value) -> Option<T> + Copy,
) -> Option<T> {
    let value_of = |key: &&str| {
        let (_, value) = object.iter().find(|(name, _)| is_key(name, key))?;
        // Elasticsearch puts each of its `fields` in an array, and a host's name in an object.
        read(value).or_else(|| read(value.get(0).or(value.get("name"))?))
    };
    let nested = || {
        NESTS
            .iter()
            .find_map(|nest| field(object.get(*nest)?.as_object()?, keys, read))
    };
    keys.iter().find_map(value_of).or_else(nested)
}

/// The journal gives a message with colour in it as an array of bytes.
fn bytes(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::String(text) => Some(text.trim_end().into()),
        Value::Array(all) => all
            .iter()
            .map(|byte| byte.as_u64()?.try_into().ok())
            .collect(),
        _ => None,
    }
}

fn stamp(value: &Value) -> Option<String> {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), |text| clean(text.as_bytes()));
    Time::stamp_of_count(&text)
        .or_else(|| Time::stamp(&text.to_ascii_lowercase()).map(String::from))
}

impl Entry {
    /// Absent if the value has no message.
    pub fn of(value: &Value) -> Option<Self> {
        let pairs: Map<_, _>;
        let object = match value.as_array().map(Vec::as_slice) {
            // Loki's API.
            Some([time, text @ Value::String(_), ..]) => {
                return Some(Self {
                    text: bytes(text)?,
                    stamp: Some(stamp(time)?),
                    host: None,
                });
            }
            // CloudWatch Logs Insights.
            Some(fields) => {
                let pair =
                    |one: &Value| Some((one["field"].as_str()?.to_owned(), one["value"].clone()));
                pairs = fields.iter().map_while(pair).collect();
                &pairs
            }
            None => value.as_object()?,
        };
        let mut text = field(object, &MESSAGE_KEYS, bytes)?;
        // Structured loggers keep the error in a field of its own.
        let error = ["errno", "error", "err"]
            .iter()
            .find_map(|key| Some(format!(" {key}: {}", object.get(*key)?)));
        text.extend(error.unwrap_or_default().replace('"', "").bytes());
        let host = field(object, &HOST_KEYS, |value| Self::host(value.as_str()?));
        Some(Self {
            text,
            stamp: field(object, &TIME_KEYS, stamp),
            host,
        })
    }

    /// Gives the name back if a host could have it.
    pub fn host(name: &str) -> Option<String> {
        let is_plain = name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte));
        (is_plain && (1..=LONGEST_HOST).contains(&name.len())).then(|| name.into())
    }

    pub fn time(&self) -> Option<Time> {
        Time::parse(self.stamp.as_ref()?)
    }
}
