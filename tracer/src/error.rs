//! Errors, each one line that names the remedy, and their exit codes.

use std::io;

/// A result with the tracer's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the tracer stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadInput(String),
    /// This machine lacks something.
    #[error("{0}")]
    CannotRun(String),
    #[error(transparent)]
    Bpf(#[from] rdmalab_bpf::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Error {
    /// The error without the verifier's log that may follow it.
    pub(crate) fn first_line(&self) -> String {
        self.to_string().lines().next().unwrap_or_default().into()
    }

    /// Returns the documented exit code for this error.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Output(_) => 1,
            Self::BadInput(_) => 2,
            Self::CannotRun(_) | Self::Bpf(_) => 3,
        }
    }
}

impl From<rdmatrace_kmod::offline::Error> for Error {
    fn from(error: rdmatrace_kmod::offline::Error) -> Self {
        Self::BadInput(error.to_string())
    }
}

impl From<rdmatrace_fleet::Error> for Error {
    fn from(error: rdmatrace_fleet::Error) -> Self {
        Self::BadInput(error.to_string())
    }
}

impl From<rdmalab_bpf::preflight::Lack> for Error {
    fn from(lack: rdmalab_bpf::preflight::Lack) -> Self {
        Self::CannotRun(lack.to_string())
    }
}
