//! Finds module files and reads them, compressed or not.

use std::{
    collections::BTreeMap,
    fs, io,
    io::Read,
    path::{Path, PathBuf},
};

/// More than any real module, so that a damaged archive cannot fill memory.
const MAX_BYTES: u64 = 1 << 30;

/// The module that a file holds, by the file's name.
pub fn module_name(path: &Path) -> Option<String> {
    let (stem, ending) = path.file_name()?.to_str()?.split_once(".ko")?;
    ["", ".xz", ".zst", ".gz"]
        .contains(&ending)
        .then(|| stem.replace('-', "_"))
}

/// The same for a file that can hold debug information: a plain one, or Red Hat's `.ko.debug`.
fn debug_name(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    Some(
        name.trim_end_matches(".debug")
            .strip_suffix(".ko")?
            .replace('-', "_"),
    )
}

type Namer = fn(&Path) -> Option<String>;

/// Reads a module file, and decompresses it if it is xz, gzip or zstd.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    decompress(fs::read(path)?)
}

pub(crate) fn decompress(stored: Vec<u8>) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = match stored.as_slice() {
        [0xfd, b'7', b'z', ..] => Box::new(lzma_rust2::XzReader::new(&stored[..], false)),
        [0x1f, 0x8b, ..] => Box::new(flate2::read::GzDecoder::new(&stored[..])),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(
            ruzstd::decoding::StreamingDecoder::new(&stored[..]).map_err(io::Error::other)?,
        ),
        _ => return Ok(stored),
    };
    let mut plain = Vec::new();
    reader.take(MAX_BYTES).read_to_end(&mut plain)?;
    Ok(plain)
}

/// Every module file under some folders, by module name. Earlier folders come first.
#[derive(Default)]
pub struct Catalogue(BTreeMap<String, Vec<PathBuf>>);

impl Catalogue {
    /// Indexes the module files under `folders`.
    pub fn of(folders: &[PathBuf]) -> Self {
        Self::by(folders, module_name)
    }

    /// Indexes the files under `folders` that may hold a module's debug information.
    pub fn of_debug_files(folders: &[PathBuf]) -> Self {
        Self::by(folders, debug_name)
    }

    fn by(folders: &[PathBuf], name: Namer) -> Self {
        let mut catalogue = Self::default();
        for folder in folders {
            // depmod's index saves walking thousands of files.
            match fs::read_to_string(folder.join("modules.dep")) {
                Ok(index) => {
                    let files = index.lines().filter_map(|line| line.split(':').next());
                    files.for_each(|file| catalogue.add(folder.join(file), name));
                }
                Err(_) => catalogue.walk(folder, name),
            }
        }
        catalogue
    }

    fn walk(&mut self, folder: &Path, name: Namer) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.walk(&entry.path(), name);
            } else {
                self.add(entry.path(), name);
            }
        }
    }

    fn add(&mut self, path: PathBuf, name: Namer) {
        if let Some(name) = name(&path) {
            self.0.entry(name).or_default().push(path);
        }
    }

    /// Lists the files that hold `module`, in the order of their folders.
    pub fn files(&self, module: &str) -> &[PathBuf] {
        self.0.get(module).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn compressed_modules_read_as_plain_ones() {
        let folder = tempfile::tempdir().unwrap();
        let plain = b"\x7fELF and the rest".to_vec();
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&plain).unwrap();
        let zstd = ruzstd::encoding::compress_to_vec(
            &plain[..],
            ruzstd::encoding::CompressionLevel::Fastest,
        );
        for (name, bytes) in [
            ("a-b.ko", &plain),
            ("a-b.ko.gz", &gzip.finish().unwrap()),
            ("a-b.ko.zst", &zstd),
        ] {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        fs::write(folder.path().join("a-b.ko.cmd"), "not a module").unwrap();
        let catalogue = Catalogue::of(&[folder.path().to_owned()]);
        assert_eq!(catalogue.files("a_b").len(), 3);
        for path in catalogue.files("a_b") {
            assert_eq!(read(path).unwrap(), plain);
        }
    }
}
