//! What reading comes to.

use std::{borrow::Cow, fmt};

use rdmatrace_model::{errno::Errno, record::MismatchKind};
use serde::Serialize;

use crate::{Bundle, Details, line::Time, names};

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// The first failure first.
    pub failures: Vec<Failure>,
    pub order: Order,
    pub consequences: Vec<Consequence>,
    pub bundle: Option<Bundle>,
    /// The release that a bundle or a kernel's log names.
    pub kernel: Option<String>,
    /// What was skipped or cut short, and what else a person should know.
    pub notes: Vec<String>,
    pub files: u64,
    pub lines: u64,
}

/// What says that the first failure came first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Lines,
    Timestamps,
    /// Some files have no timestamps that can be compared.
    Unknown,
}

/// A part is absent if the input neither states nor determines it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Symptom {
    pub verb: Option<Cow<'static, str>>,
    pub errno: Option<Errno>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wc_status: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<MismatchKind>,
}

impl Symptom {
    pub fn call(verb: Option<&'static str>, errno: Option<Errno>) -> Self {
        Self {
            verb: verb.map(Cow::from),
            errno,
            ..Self::default()
        }
    }

    pub fn status(name: &'static str) -> Self {
        Self {
            wc_status: Some(name),
            ..Self::default()
        }
    }

    pub fn event(name: &'static str) -> Self {
        Self {
            event: Some(name),
            ..Self::default()
        }
    }

    /// A completion status or an event, by its name.
    pub fn named(name: &str) -> Option<Self> {
        let status = names::statuses()
            .find(|known| *known == name)
            .map(Self::status);
        status.or_else(|| {
            names::events()
                .find(|known| *known == name)
                .map(Self::event)
        })
    }

    /// The completion status or event, which no call returns.
    pub fn report(&self) -> Option<&'static str> {
        self.wc_status.or(self.event)
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.verb.as_deref().unwrap_or("an unnamed call");
        match (self.wc_status, self.event, self.mismatch, self.errno) {
            (Some(status), ..) => write!(f, "a work request completed with {status}"),
            (_, Some(event), ..) => write!(f, "the event {event} came"),
            (_, _, Some(kind), _) => {
                write!(f, "the mismatch {} in {verb}", serde_json::json!(kind))
            }
            (.., Some(errno)) => write!(f, "{verb} failed with {errno}"),
            (.., None) => write!(f, "{verb} failed, with no errno stated"),
        }
    }
}

/// What the tracer said of a failure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Trace {
    /// The origin, then its callers.
    pub chain: Vec<String>,
    pub cause: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Software {
    Rdmatrace,
    Nccl,
    Ucx,
    Libfabric,
    OpenMpi,
    Gloo,
    Mooncake,
    Spdk,
    Kernel,
    /// The line does not say, as perftest's do not.
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Place {
    pub file: String,
    pub line: u64,
    /// Printable ASCII, and cut short if it is long.
    pub text: String,
    #[serde(skip)]
    pub(crate) file_number: u64,
    #[serde(skip)]
    pub(crate) time: Option<Time>,
}

/// Reports of one symptom, from any number of ranks and retries.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    #[serde(flatten)]
    pub symptom: Symptom,
    pub count: u64,
    /// Processes that the lines tell apart, or else files.
    pub ranks: u64,
    pub software: Software,
    pub first: Place,
    pub details: Details,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Consequence {
    pub what: String,
    pub count: u64,
}
