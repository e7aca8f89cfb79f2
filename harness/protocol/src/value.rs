//! What a fault returns.

use std::{fmt, str::FromStr};

use rdmatrace_model::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::{
    error::Result, fault_kind::FaultKind, firmware::Misbehaviour, site::Site, words::did_you_mean,
};

/// What happens at a site when its fault fires. Most sites return a value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Value {
    /// Negated, or as an `ERR_PTR`.
    Errno(Errno),
    Null,
    False,
    /// Zero from a function that has done nothing.
    Success,
    /// A status that is neither success nor an errno.
    Raw(i64),
    /// What a device model does with a command.
    Firmware(Misbehaviour),
    /// Something other than a return: an allocation fails, for example.
    Effect(FaultKind),
}

impl Value {
    /// The contents of the return register.
    pub fn bits(&self) -> i64 {
        match *self {
            Self::Errno(errno) => -i64::from(errno.0),
            Self::Null | Self::False | Self::Success | Self::Firmware(_) | Self::Effect(_) => 0,
            Self::Raw(number) => number,
        }
    }
}

const WORDS: [(&str, Value); 3] = [
    ("null", Value::Null),
    ("false", Value::False),
    ("success", Value::Success),
];

impl FromStr for Value {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some((_, value)) = WORDS.iter().find(|w| w.0.eq_ignore_ascii_case(text)) {
            return Ok(value.clone());
        }
        if let Some((kind, _)) =
            FaultKind::named().find(|(_, word)| word.eq_ignore_ascii_case(text))
        {
            return Ok(Self::Effect(kind));
        }
        if let Some(number) = text.strip_prefix("raw=") {
            return match number.trim().parse() {
                Ok(0) => Err("write `success`, `null` or `false` for zero".into()),
                Ok(number) => Ok(Errno::from_return(number).map_or(Self::Raw(number), Self::Errno)),
                Err(_) => Err("`raw` needs a whole number, as in `raw=7`".into()),
            };
        }
        parse_errno(text).map(Self::Errno)
    }
}

/// Reads the values of one fault.
pub fn parse_values<'a>(words: impl Iterator<Item = &'a str>) -> Result<Vec<Value>, String> {
    not_too_many(words.map(str::parse).collect::<Result<_, _>>()?)
}

/// Reads the values of a fault at this site.
pub fn parse_values_at<'a>(
    site: &Site,
    words: impl Iterator<Item = &'a str>,
) -> Result<Vec<Value>, String> {
    match site.is_command() {
        true => not_too_many(
            words
                .map(|word| word.parse().map(Value::Firmware))
                .collect::<Result<_, _>>()?,
        ),
        false => parse_values(words),
    }
}

fn not_too_many(values: Vec<Value>) -> Result<Vec<Value>, String> {
    match values.len() {
        1..=MOST_VALUES => Ok(values),
        count => Err(format!(
            "a fault takes 1 to {MOST_VALUES} values, not {count}"
        )),
    }
}

/// Reads an errno's name or number, and suggests the nearest if it is unknown.
pub fn parse_errno(text: &str) -> Result<Errno, String> {
    text.parse().map_err(|_| {
        let hint = match text.parse::<i64>() {
            Ok(0) => "; a fault that returns zero is `success`, `null` or `false`".into(),
            Ok(_) => format!("; a fault that returns this status is `raw={text}`"),
            Err(_) => {
                let names = Errno::named().map(|errno| errno.to_string());
                let words = WORDS
                    .map(|(word, _)| word)
                    .into_iter()
                    .chain(FaultKind::named().map(|(_, word)| word));
                did_you_mean(text, names.chain(words.map(String::from)))
            }
        };
        format!("unknown errno `{text}`{hint}")
    })
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Errno(errno) => errno.fmt(f),
            Self::Firmware(misbehaviour) => misbehaviour.fmt(f),
            Self::Effect(kind) => f.write_str(kind.word()),
            Self::Null => f.write_str("null"),
            Self::False => f.write_str("false"),
            Self::Success => f.write_str("success"),
            Self::Raw(number) => write!(f, "raw={number}"),
        }
    }
}

/// A stored value has no site beside it, so a word that suits no function is taken for firmware's.
impl TryFrom<String> for Value {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_status = text.parse::<i64>().is_err() && !text.starts_with('E');
        let status = text.parse().ok().filter(|_| is_status).map(Self::Firmware);
        text.parse().or_else(|why| status.ok_or(why))
    }
}

impl From<Value> for String {
    fn from(value: Value) -> Self {
        value.to_string()
    }
}

/// The most values that one fault can draw from.
pub const MOST_VALUES: usize = 8;
