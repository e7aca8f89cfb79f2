//! Files of JSON lines that grow as a run goes, and so survive its sudden end.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    bad_input,
    error::{Context, Result},
};

/// The first line of a file of observations.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub schema: u32,
}

impl Header {
    /// Refuses a file that a newer release wrote.
    pub fn check(&self, path: &Path, newest: u32) -> Result<()> {
        let (name, schema) = (path.display(), self.schema);
        match schema {
            _ if schema <= newest => Ok(()),
            _ => bad_input!(
                "{name} has schema {schema}, and this rdmalab reads up to {newest}: upgrade rdmalab"
            ),
        }
    }
}

/// A file that grows by whole lines.
pub struct Log {
    pub path: PathBuf,
    pub file: File,
}

impl Log {
    /// Adds a value as one line of JSON.
    pub fn append(&mut self, value: &impl Serialize) -> Result<()> {
        self.append_line(&serde_json::to_string(value).or_cannot_run(self.path.display())?)
    }

    /// Adds a line of text.
    pub fn append_line(&mut self, line: &str) -> Result<()> {
        let written = self.file.write_all(format!("{line}\n").as_bytes());
        written.or_cannot_run(self.path.display())
    }
}

/// Reads what `Folder::observations` wrote. A last line that was cut short is left out.
pub fn read_observations<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let name = path.display();
    let mut reader = BufReader::new(File::open(path).or_bad_input(&name)?);
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).or_bad_input(&name)?;
    let header: Header = serde_json::from_slice(&line).or_bad_input(format!("{name}:1"))?;
    header.check(path, JOURNAL_SCHEMA)?;
    let mut observations = Vec::new();
    loop {
        line.clear();
        reader.read_until(b'\n', &mut line).or_bad_input(&name)?;
        if !line.ends_with(b"\n") {
            return Ok(observations);
        }
        let number = observations.len() + 2;
        let observation = serde_json::from_slice(&line);
        observations.push(observation.or_bad_input(format_args!("{name}:{number}"))?);
    }
}

/// The version of every journal. Version 1 held the verdicts of a sweep, and not what it saw.
pub const JOURNAL_SCHEMA: u32 = 2;

/// The version of `result.json`.
pub const SCHEMA: u32 = 1;
