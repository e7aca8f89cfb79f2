//! Files, folders, archives and streams, each turned into text.

use std::{
    cell::Cell,
    collections::HashSet,
    fs::{self, File},
    io::{self, BufReader, Cursor, Read, Seek},
    os::unix::fs::MetadataExt,
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{
    clean::printable,
    content::{Content, HEAD_BYTES},
    unpack::{Metered, decompress},
};

/// How much one compressed file may unpack to, unless the caller says otherwise.
pub const DEFAULT_UNPACKED_BYTES: u64 = 4 << 30;
const MOST_FILES: u64 = 100_000;
/// Enough for gzipped logs inside a gzipped tar file.
const MOST_LAYERS: u8 = 4;
/// A zip file has its index at the end, so one that cannot be read backwards is held in memory.
const LARGEST_HELD_ZIP: u64 = 32 << 20;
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

/// Takes each text that the inputs hold.
pub trait Texts {
    /// Reads one. The inner error says that it ended early, and the outer one that it is refused.
    fn text(&mut self, name: &str, input: &mut dyn Read) -> Result<io::Result<()>, Error>;
    /// Notes that only the start of a file could be read.
    fn cut_short(&mut self, name: &str, error: &io::Error);
    /// Notes a file that was left out.
    fn refuse(&mut self, error: Error);
}

/// Opens any number of inputs.
pub struct Files<T: ?Sized> {
    most_unpacked: u64,
    entries: u64,
    /// The device and inode of each file that was read, so that one with two names counts once.
    seen: HashSet<(u64, u64)>,
    pub texts: T,
}

impl<T: Texts> Files<T> {
    /// Lets one compressed file unpack to `most_unpacked` bytes.
    pub fn new(texts: T, most_unpacked: u64) -> Self {
        Self {
            texts,
            most_unpacked,
            entries: 0,
            seen: HashSet::new(),
        }
    }

    /// Reads a file, or every file in a folder and below it.
    pub fn path(&mut self, path: &Path) -> Result<(), Error> {
        <Files<dyn Texts>>::read_path(self, path)
    }

    /// Reads a stream, which messages call `name`.
    pub fn stream(&mut self, name: &str, mut input: impl Read) -> Result<(), Error> {
        <Files<dyn Texts>>::read_stream(self, name, &mut input)
    }
}

/// For any consumer, so that the unpackers are compiled once.
impl Files<dyn Texts + '_> {
    fn read_path(&mut self, path: &Path) -> Result<(), Error> {
        let name = printable(&path.to_string_lossy());
        if !path.is_dir() {
            let file = File::open(path).map_err(|error| unreadable(&name, error))?;
            let found = file.metadata().map_err(|error| unreadable(&name, error))?;
            if !self.seen.insert((found.dev(), found.ino())) {
                return Ok(());
            }
            let mut magic = [0; 4];
            let is_zip = std::os::unix::fs::FileExt::read_exact_at(&file, &mut magic, 0).is_ok()
                && matches!(Content::of(&magic), Content::Zip);
            return match is_zip {
                true => self.metered(&name, |reader, unpacked| {
                    reader.zip(&name, BufReader::new(file), 0, unpacked)
                }),
                false => self.read_stream(&name, &mut &file),
            };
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
                match self.read_path(&inner) {
                    Err(error @ Error::Unreadable { .. }) => self.texts.refuse(error),
                    other => other?,
                }
            }
        }
        Ok(())
    }

    fn read_stream(&mut self, name: &str, input: &mut dyn Read) -> Result<(), Error> {
        self.metered(name, |reader, unpacked| {
            reader.layer(name, input, 0, unpacked)
        })
    }

    fn metered(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Self, &Cell<u64>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let unpacked = Cell::new(0);
        let outcome = read(self, &unpacked);
        if unpacked.get() > self.most_unpacked {
            let (file, most) = (name.into(), self.most_unpacked);
            return Err(Error::TooLarge { file, most });
        }
        outcome
    }

    fn count(&mut self, name: &str) -> Result<(), Error> {
        self.entries += 1;
        match self.entries {
            ..=MOST_FILES => Ok(()),
            _ => Err(Error::TooMany(name.into())),
        }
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
            Content::Compressed(_) | Content::Tar | Content::Zip if depth >= MOST_LAYERS => {
                let why = format!("it is packed more than {MOST_LAYERS} times, which is the limit");
                self.texts.refuse(unreadable(name, why));
            }
            Content::Compressed(how) => {
                let mut inner = Metered {
                    inner: decompress(how, whole),
                    total: unpacked,
                    most: self.most_unpacked,
                };
                self.layer(name, &mut inner, depth + 1, unpacked)?;
            }
            Content::Tar => self.archive(name, whole, depth, unpacked)?,
            Content::Zip => {
                let mut bytes = Vec::new();
                whole
                    .take(LARGEST_HELD_ZIP + 1)
                    .read_to_end(&mut bytes)
                    .map_err(|error| unreadable(name, error))?;
                match bytes.len() as u64 > LARGEST_HELD_ZIP {
                    true => self.texts.refuse(unreadable(name, "it is a zip file of over 32 MiB in a pipe or an archive: name it as a file")),
                    false => self.zip(name, Cursor::new(bytes), depth, unpacked)?,
                }
            }
            Content::Utf16(encoding) => {
                let mut utf8 = DecodeReaderBytesBuilder::new()
                    .encoding(Some(encoding))
                    .build(whole);
                self.text(name, &mut utf8)?;
            }
            Content::Text => self.text(name, whole)?,
            Content::Other(what) => self.texts.refuse(unreadable(name, what)),
        }
        if let Err(error) = started {
            self.texts.cut_short(name, &error);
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
                    self.texts.cut_short(name, &error);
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
                    Err(error @ Error::Unreadable { .. }) => self.texts.refuse(error),
                    other => other?,
                }
            }
        }
        Ok(())
    }

    fn zip(
        &mut self,
        name: &str,
        input: impl Read + Seek,
        depth: u8,
        unpacked: &Cell<u64>,
    ) -> Result<(), Error> {
        let mut archive = zip::ZipArchive::new(input).map_err(|error| unreadable(name, error))?;
        for index in 0..archive.len() {
            self.count(name)?;
            let path = archive
                .by_index_raw(index)
                .map(|file| String::from_utf8_lossy(file.name_raw()).into_owned());
            let member = format!("{name}:{}", printable(&path.unwrap_or_default()));
            // macOS adds a file of attributes for each real one.
            if member.ends_with('/') || member.contains("__MACOSX/") {
                continue;
            }
            let read = archive
                .by_index(index)
                .map_err(|error| unreadable(&member, error))
                .and_then(|inner| {
                    let mut inner = Metered {
                        inner,
                        total: unpacked,
                        most: self.most_unpacked,
                    };
                    self.layer(&member, &mut inner, depth + 1, unpacked)
                });
            match read {
                Err(error @ Error::Unreadable { .. }) => self.texts.refuse(error),
                other => other?,
            }
        }
        Ok(())
    }

    fn text(&mut self, name: &str, input: &mut dyn Read) -> Result<(), Error> {
        if let Err(error) = self.texts.text(name, input)? {
            self.texts.cut_short(name, &error);
        }
        Ok(())
    }
}
