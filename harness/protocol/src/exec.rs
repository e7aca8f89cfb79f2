//! The streams of a program that the user is watching, and its faults' counts.

use std::ffi::OsString;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mechanism::Mechanism;

/// Any bytes. Text takes a third of the room on the wire.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Chunk {
    Text(String),
    Bytes(Vec<u8>),
}

impl Chunk {
    /// Keeps the bytes as text if they are UTF-8.
    pub fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.into()), |t| Self::Text(t.into()))
    }

    /// The bytes as they were written.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

/// How often one `--fault` was reached, and fired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Injected {
    pub site: String,
    /// How often the command called the site.
    pub reached: u64,
    /// Null if faults fired faster than they could be counted.
    pub fired: Option<u64>,
    /// What it was armed with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mechanism: Option<Mechanism>,
}

/// How a program's input and output are connected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Streams {
    /// No input, and the two outputs apart.
    #[default]
    Batch,
    /// No input, and one output, as in a job's log.
    Logged,
    Piped,
    Terminal(Window),
}

/// The size of a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}

/// Joins a trial's program to the user's terminal. Its output is passed on byte for byte.
#[derive(Clone, Serialize, Deserialize)]
pub struct Console {
    /// The command as it was typed, which need not be UTF-8.
    pub words: Vec<OsString>,
    pub streams: Streams,
}

/// What the user does at the terminal while the program runs.
#[derive(Serialize, Deserialize)]
pub enum Input {
    Typed(Chunk),
    Resized(Window),
    Ended,
}
