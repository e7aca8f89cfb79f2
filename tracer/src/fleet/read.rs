//! Reads the hosts' files. One that cannot be read whole is named, and costs only itself.

use std::{
    collections::HashSet,
    fmt,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use rdmatrace_model::record::SCHEMA;
use serde::Serialize;
use walkdir::WalkDir;

use super::gather::{Gathered, Line};

const LONGEST_LINE: u64 = 1 << 20;

#[derive(Serialize)]
pub(super) struct Problem {
    file: String,
    why: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.file.escape_debug(), self.why)
    }
}

/// Gives the number of files, and what was wrong with them.
pub(super) fn all(paths: &[PathBuf], gathered: &mut Gathered) -> (u64, Vec<Problem>) {
    let (mut files, mut problems, mut seen) = (0, Vec::new(), HashSet::new());
    let mut note = |path: &Path, read: io::Result<Vec<String>>| {
        files += 1;
        let whys = read.unwrap_or_else(|error| vec![format!("cannot be read: {error}")]);
        problems.extend(whys.into_iter().map(|why| Problem {
            file: path.display().to_string(),
            why,
        }));
    };
    for path in paths {
        if path == Path::new("-") {
            note(path, one(io::stdin().lock(), gathered));
            continue;
        }
        for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                // Opening a pipe that merely lies in a folder could wait for ever.
                Ok((found, entry)) if found.is_dir() || (entry.depth() > 0 && !found.is_file()) => {
                }
                Ok((found, _)) if !seen.insert((found.dev(), found.ino())) => {}
                Ok((_, entry)) => note(
                    entry.path(),
                    File::open(entry.path()).and_then(|file| one(file, gathered)),
                ),
                Err(error) => {
                    let path = error.path().unwrap_or(path).to_owned();
                    note(
                        &path,
                        Err(error
                            .into_io_error()
                            .unwrap_or(io::Error::other("its links form a loop"))),
                    );
                }
            }
        }
    }
    (files, problems)
}

/// Gives what was wrong with the file.
fn one(input: impl Read, gathered: &mut Gathered) -> io::Result<Vec<String>> {
    let mut input = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(input));
    let (mut bytes, mut number, mut whys) = (Vec::new(), 0, Vec::new());
    let (mut is_ours, mut lost, mut bad, mut first_bad) = (false, 0u64, 0, None);
    while input
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut bytes)?
        > 0
    {
        number += 1;
        // The journal and container runtimes put their own words before each line.
        let start = bytes.iter().position(|&byte| byte == b'{');
        let is_warning = bytes
            .windows(11)
            .take(start.unwrap_or(bytes.len()))
            .any(|window| window == b"rdmatrace: ");
        let taken = match start.map(|start| serde_json::from_slice::<Line>(&bytes[start..])) {
            Some(Ok(line)) => {
                is_ours |= [
                    "incident", "mismatch", "event", "lost", "missing", "ready", "stats",
                ]
                .contains(&&*line.record);
                match &*line.record {
                    "incident" | "mismatch" | "event" => gathered.add(line),
                    "stats" if line.schema > Some(SCHEMA) => {
                        Err("is from a newer rdmatrace, whose records may be misread")
                    }
                    name => {
                        let count = if name == "lost" {
                            line.count
                        } else {
                            line.lost_events
                        };
                        lost = lost.saturating_add(count.unwrap_or(0));
                        gathered.has_tracer |= name == "ready";
                        Ok(())
                    }
                }
            }
            Some(Err(error)) if error.is_eof() => Err("is truncated"),
            None if is_warning || bytes.trim_ascii().is_empty() => Ok(()),
            _ => Err("is not a record"),
        };
        if let Err(why) = taken {
            bad += 1;
            first_bad.get_or_insert((number, why));
        }
        bytes.clear();
    }
    whys.extend(match first_bad {
        None if number == 0 => Some("is empty".into()),
        Some((1, "is truncated")) if number == 1 => Some("line 1 is truncated".into()),
        _ if !is_ours => Some(
            "holds no record of `rdmatrace --json`; unpack it first if it is compressed".into(),
        ),
        Some((line, why)) if bad > 1 => Some(format!(
            "line {line} {why}, and {} more lines were left out",
            bad - 1
        )),
        other => other.map(|(line, why)| format!("line {line} {why}")),
    });
    whys.extend((lost > 0).then(|| {
        format!("its tracer dropped the detail of {lost} failures, so the first may be missing")
    }));
    Ok(whys)
}
