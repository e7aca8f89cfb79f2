//! What can be wrong with a file in a kernel's folder.

use std::{
    fs::{File, Metadata},
    io::{self, Read},
    path::{Path, PathBuf},
};

use crate::error::Error;

/// A file that makes a kernel's folder unusable.
#[derive(Debug, thiserror::Error)]
#[error("{} {flaw}", file.display())]
pub struct Damage {
    pub file: PathBuf,
    pub flaw: Flaw,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("is missing")]
    Missing,
    #[error("is not a regular file")]
    NotAFile,
    #[error("is cut short")]
    Truncated,
    #[error("has changed since the kernel was made")]
    Changed,
    #[error("cannot be read ({0})")]
    Unreadable(io::Error),
    #[error("is not a valid manifest ({0})")]
    Malformed(#[from] serde_json::Error),
    #[error("has schema {found}, and this rdmalab reads up to {known}")]
    Newer { found: u32, known: u32 },
}

impl Flaw {
    /// Names the file that has this flaw.
    pub fn of(self, file: &Path) -> Damage {
        let file = file.into();
        Damage { file, flaw: self }
    }
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            _ => Self::Unreadable(error),
        }
    }
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        let remedy = match damage.flaw {
            Flaw::Newer { .. } => "upgrade rdmalab",
            _ => "restore it, or make the kernel again from its source with `rdmalab kernel`",
        };
        Self::BadInput(format!("{damage}: {remedy}"))
    }
}

/// Runs `inspect` on a regular file. Anything else is refused unopened, since a pipe would block.
pub fn with_file<T>(
    path: &Path,
    inspect: impl FnOnce(Metadata) -> Result<T, Flaw>,
) -> Result<T, Damage> {
    let outcome = match path.metadata() {
        Ok(stat) if stat.is_file() => inspect(stat),
        Ok(_) => Err(Flaw::NotAFile),
        Err(error) => Err(error.into()),
    };
    outcome.map_err(|flaw| flaw.of(path))
}

/// Checks that a file is not empty, and that a bzImage or ELF file is as long as its header says.
pub fn check_length(path: &Path) -> Result<(), Damage> {
    with_file(path, |stat| {
        let mut head = Vec::new();
        File::open(path)?.take(1024).read_to_end(&mut head)?;
        head.resize(1024, 0);
        let field = |at: usize, bytes: usize| {
            let little_endian = head[at..at + bytes].iter().rev();
            little_endian.fold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        let least = if head.starts_with(b"\x7fELF\x02\x01") {
            let (e_shoff, e_shentsize, e_shnum) = (field(0x28, 8), field(0x3a, 2), field(0x3c, 2));
            e_shoff.saturating_add(e_shentsize * e_shnum)
        } else if head[0x202..].starts_with(b"HdrS") {
            // `syssize` counts units of 16 bytes, and is rounded up.
            let (setup_sects, syssize) = (field(0x1f1, 1), field(0x1f4, 4));
            (setup_sects + 1) * 512 + syssize * 16 - 15
        } else {
            1
        };
        (stat.len() >= least).then_some(()).ok_or(Flaw::Truncated)
    })
}
