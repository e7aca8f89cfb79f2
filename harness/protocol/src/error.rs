//! Errors, and the exit codes that they map to.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::verdict::Verdict;

/// The outcome of anything in the harness.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a command cannot give its verdict. Each variant has its exit code.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// The user's input is wrong.
    #[error("{0}")]
    BadInput(String),
    /// This machine or target lacks something. The text names the remedy.
    #[error("{0}")]
    CannotRun(String),
    /// The target panicked, hung or died, and takes no more jobs.
    #[error("{what}\n{console}")]
    TargetLost { what: String, console: String },
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// The documented exit code.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::TargetLost { .. } => Verdict::Fail.exit_code(),
            Self::BadInput(_) => 2,
            Self::CannotRun(_) => 3,
            Self::Interrupted => Verdict::Inconclusive.exit_code(),
        }
    }
}

/// Says what was being done when a lower layer failed.
pub trait Context<T> {
    /// Blames the user's input, which is exit code 2.
    fn or_bad_input(self, what: impl Display) -> Result<T>;
    /// Blames the machine or the target, which is exit code 3.
    fn or_cannot_run(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn or_bad_input(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Error::BadInput(format!("{what}: {error}")))
    }

    fn or_cannot_run(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Error::CannotRun(format!("{what}: {error}")))
    }
}

impl<T> Context<T> for Option<T> {
    fn or_bad_input(self, what: impl Display) -> Result<T> {
        self.ok_or_else(|| Error::BadInput(what.to_string()))
    }

    fn or_cannot_run(self, what: impl Display) -> Result<T> {
        self.ok_or_else(|| Error::CannotRun(what.to_string()))
    }
}

/// An `Err` with a formatted message that blames the user's input.
#[macro_export]
macro_rules! bad_input {
    ($($message:tt)*) => { Err($crate::Error::BadInput(format!($($message)*))) };
}

/// An `Err` with a formatted message that blames the machine or the target.
#[macro_export]
macro_rules! cannot_run {
    ($($message:tt)*) => { Err($crate::Error::CannotRun(format!($($message)*))) };
}
