//! Files, folders, archives and streams, each turned into text for the scanner.

mod content;

use std::{
    cell::Cell,
    fs::{self, File},
    io::{self, Cursor, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use self::content::{Content, HEAD_BYTES};
use crate::{Diagnosis, aggregator::Aggregator, line::printable, scan::Scanner, source::Source};

/// How much one compressed file may unpack to, unless the caller says otherwise.
pub const DEFAULT_UNPACKED_BYTES: u64 = 4 << 30;
const MOST_FILES: u64 = 100_000;
/// Enough for gzipped logs inside a gzipped tar file.
const MOST_LAYERS: u8 = 4;
const LONGEST_MEMBER_NAME: u64 = 4096;
/// Every result folder has this file.
const RESULT_INDEX: &str = ".rdmalab";

/// Why an input could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{file}: {why}")]
    Unreadable { file: String, why: String },
    #[error("{file} unpacks to more than {most} bytes, which is the limit")]
    TooLarge { file: String, most: u64 },
    #[error("{0}: there are more than {MOST_FILES} files, which is the limit; name fewer")]
    TooMany(String),
}

fn unreadable(file: &str, why: impl ToString) -> Error {
    Error::Unreadable {
        file: file.into(),
        why: printable(&why.to_string()),
    }
}

/// Takes any number of inputs, and then gives one diagnosis.
pub struct Reader {
    aggregator: Aggregator,
    scanner: Scanner,
    most_unpacked: u64,
    entries: u64,
    /// Why the first file that is not text was left out.
    refused: Option<Error>,
}

impl Default for Reader {
    fn default() -> Self {
        Self::new(DEFAULT_UNPACKED_BYTES)
    }
}

impl Reader {
    /// Creates a reader that lets one compressed file unpack to `most_unpacked` bytes.
    pub fn new(most_unpacked: u64) -> Self {
        Self {
            aggregator: Aggregator::default(),
            scanner: Scanner::default(),
            most_unpacked,
            entries: 0,
            refused: None,
        }
    }

    /// Reads a file, or every file in a folder and below it.
    pub fn path(&mut self, path: &Path) -> Result<(), Error> {
        let name = printable(&path.to_string_lossy());
        if !path.is_dir() {
            let file = File::open(path).map_err(|error| unreadable(&name, error))?;
            return self.stream(&name, file);
        }
        let entries = fs::read_dir(path).map_err(|error| unreadable(&name, error))?;
        let mut paths = Vec::new();
        for entry in entries.flatten() {
            self.count(&name)?;
            paths.push(entry.path());
        }
        paths.sort();
        let is_result = path.join(RESULT_INDEX).exists();
        for inner in paths {
            // Skipped: links to folders (may loop), pipes (may block), earlier results (repeat a log).
            let is_folder =
                inner.is_dir() && !inner.is_symlink() && !inner.join(RESULT_INDEX).exists();
            let is_ours = is_result
                && inner
                    .extension()
                    .is_none_or(|end| end == "json" || end == "toml");
            if (is_folder && !is_result) || (inner.is_file() && !is_ours) {
                match self.path(&inner) {
                    Err(error @ Error::Unreadable { .. }) => self.refuse(error),
                    other => other?,
                }
            }
        }
        Ok(())
    }

    /// Reads a stream, which the diagnosis calls `name`.
    pub fn stream(&mut self, name: &str, mut input: impl Read) -> Result<(), Error> {
        let unpacked = Cell::new(0);
        let outcome = self.layer(name, &mut input, 0, &unpacked);
        if unpacked.get() > self.most_unpacked {
            let (file, most) = (name.into(), self.most_unpacked);
            return Err(Error::TooLarge { file, most });
        }
        outcome
    }

    /// Returns the diagnosis, or an error if every input was refused.
    pub fn finish(self) -> Result<Diagnosis, Error> {
        let diagnosis = self.aggregator.finish();
        match self.refused {
            Some(error) if diagnosis.files == 0 => Err(error),
            _ => Ok(diagnosis),
        }
    }

    fn count(&mut self, name: &str) -> Result<(), Error> {
        self.entries += 1;
        match self.entries {
            ..=MOST_FILES => Ok(()),
            _ => Err(Error::TooMany(name.into())),
        }
    }

    fn refuse(&mut self, error: Error) {
        self.aggregator.note(format!("skipped {error}"));
        self.refused.get_or_insert(error);
    }

    fn layer(
        &mut self,
        name: &str,
        input: &mut dyn Read,
        depth: u8,
        unpacked: &Cell<u64>,
    ) -> Result<(), Error> {
        let mut head = Vec::new();
        let started = (&mut *input).take(HEAD_BYTES).read_to_end(&mut head);
        if let Err(error) = &started
            && head.is_empty()
        {
            return Err(unreadable(name, error));
        }
        let content = Content::of(&head);
        let whole = &mut Cursor::new(head).chain(input);
        match content {
            Content::Gzip | Content::Tar if depth >= MOST_LAYERS => {
                let why = format!("it is packed more than {MOST_LAYERS} times, which is the limit");
                self.refuse(unreadable(name, why));
            }
            Content::Gzip => {
                let mut inner = Metered {
                    inner: MultiGzDecoder::new(whole),
                    total: unpacked,
                    most: self.most_unpacked,
                };
                self.layer(name, &mut inner, depth + 1, unpacked)?;
            }
            Content::Tar => self.archive(name, whole, depth, unpacked)?,
            Content::Utf16(encoding) => {
                let mut utf8 = DecodeReaderBytesBuilder::new()
                    .encoding(Some(encoding))
                    .build(whole);
                self.text(name, &mut utf8)?;
            }
            Content::Text => self.text(name, whole)?,
            Content::Other(what) => self.refuse(unreadable(name, what)),
        }
        if let Err(error) = started {
            self.cut_short(name, &error);
        }
        Ok(())
    }

    /// Reads a tar file's members. Their names are only shown, and never used as paths.
    fn archive(
        &mut self,
        name: &str,
        input: &mut dyn Read,
        depth: u8,
        unpacked: &Cell<u64>,
    ) -> Result<(), Error> {
        let mut archive = tar::Archive::new(input);
        let mut long_name = Vec::new();
        // Raw mode, because `tar` otherwise reads a long name into memory whatever its size.
        for entry in archive
            .entries()
            .map_err(|error| unreadable(name, error))?
            .raw(true)
        {
            self.count(name)?;
            let mut entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    self.cut_short(name, &error);
                    break;
                }
            };
            let (kind, mut member) = (entry.header().entry_type(), std::mem::take(&mut long_name));
            if kind.is_gnu_longname() {
                let _ = entry.take(LONGEST_MEMBER_NAME).read_to_end(&mut long_name);
            } else if kind.is_file() {
                if member.is_empty() {
                    member = entry.header().path_bytes().into();
                }
                let member = printable(String::from_utf8_lossy(&member).trim_end_matches('\0'));
                match self.layer(&format!("{name}:{member}"), &mut entry, depth + 1, unpacked) {
                    Err(error @ Error::Unreadable { .. }) => self.refuse(error),
                    other => other?,
                }
            }
        }
        Ok(())
    }

    fn text(&mut self, name: &str, input: &mut dyn Read) -> Result<(), Error> {
        let mut source = Source::new(name, &mut self.aggregator);
        let scanned = self.scanner.scan(input, &mut source);
        source.finish().map_err(|why| unreadable(name, why))?;
        if let Err(error) = scanned {
            self.cut_short(name, &error);
        }
        Ok(())
    }

    fn cut_short(&mut self, name: &str, error: &io::Error) {
        let why = printable(&error.to_string());
        self.aggregator.note(format!(
            "{name} is damaged or cut short ({why}); what came before was read"
        ));
    }
}

/// Fails once all the layers of one file have together given more than `most` bytes.
struct Metered<'a, R> {
    inner: R,
    total: &'a Cell<u64>,
    most: u64,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.total.get() > self.most {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let length = self.inner.read(buffer)?;
        self.total.set(self.total.get() + length as u64);
        Ok(length)
    }
}
