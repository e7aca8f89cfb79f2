//! The errors of this crate, and their exit codes.

use std::{io, path::Path};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a kernel could not be provided.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What the user named is not a usable kernel.
    #[error("{0}")]
    BadInput(String),
    /// This machine lacks something.
    #[error("{0}")]
    CannotRun(String),
}

impl Error {
    /// Returns the exit code that the program ends with after this error.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::BadInput(_) => 2,
            Self::CannotRun(_) => 3,
        }
    }
}

/// Names the file that an operation failed on.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::CannotRun(format!("{}: {error}", path.display())))
    }
}
