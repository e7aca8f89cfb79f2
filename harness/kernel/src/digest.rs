//! Digests of files and source trees.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use sha2::{Digest, Sha256};

use crate::{
    error::{At, Result},
    folder,
};

/// Linux stamps files from a clock that ticks at least this often.
const TIMESTAMP_TICK: Duration = Duration::from_millis(10);

/// Returns sixteen hex digits that identify a sequence.
pub fn short(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    format!("{:.16x}", hasher.finalize())
}

/// Returns a file's SHA-256, as `sha256sum` prints it.
pub fn of_file(path: &Path) -> Result<String> {
    sha256(path).at(path)
}

/// Does what [`of_file`] does, and keeps the `io::Error`.
pub fn sha256(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}

/// Returns the digest of a file's or a tree's contents, whatever its path and age. A link that
/// leads out of the tree counts as what it leads to.
pub fn of_contents(root: &Path, memos: &Path) -> Result<String> {
    match root.is_dir() {
        true => of_files(root, &folder::files_through_links(root)?, memos),
        false => memoised(memos, &[stamp(root, &root.metadata().at(root)?)], || {
            of_file(root)
        }),
    }
}

/// Returns the digest of these files of a tree, with their names.
pub fn of_files(root: &Path, files: &[PathBuf], memos: &Path) -> Result<String> {
    let real_root = root.canonicalize().at(root)?;
    let stamp_of = |path: &PathBuf| {
        let stat = path.metadata().or_else(|_| path.symlink_metadata());
        Ok(stamp(path, &stat.at(path)?))
    };
    let stamps = files.iter().map(stamp_of).collect::<Result<Vec<_>>>()?;
    memoised(memos, &stamps, || {
        let mut hasher = Sha256::new();
        for path in files {
            let name = path.strip_prefix(root).unwrap_or(path);
            hasher.update(name.as_os_str().as_bytes());
            hasher.update([0]);
            match fs::read_link(path) {
                Ok(target) if !path.is_file() || !folder::leaves(path, &real_root) => {
                    hasher.update(target.as_os_str().as_bytes())
                }
                _ => hasher.update(of_file(path)?),
            }
            hasher.update([0]);
        }
        Ok(format!("{:x}", hasher.finalize()))
    })
}

/// Returns text that changes whenever the file is written to or replaced.
pub fn stamp(path: &Path, stat: &Metadata) -> String {
    let changed = (stat.ctime(), stat.ctime_nsec());
    format!(
        "{} {} {} {changed:?}",
        path.display(),
        stat.ino(),
        stat.size()
    )
}

/// Runs `read`, unless the folder `memos` has its answer for files with these [`stamp`]s.
pub fn memoised<E>(
    memos: &Path,
    stamps: &[String],
    read: impl FnOnce() -> Result<String, E>,
) -> Result<String, E> {
    /// Holds the memos that a read-only cache could not take.
    static UNSAVED: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());
    let unsaved = || UNSAVED.lock().unwrap_or_else(PoisonError::into_inner);
    let name = short(stamps);
    let path = memos.join(&name).with_extension("memo");
    // A memo ends in its own checksum, so that a damaged one is ignored.
    let checksum = |answer: &str| short([&name, answer]);
    let saved = fs::read_to_string(&path).unwrap_or_default();
    if let Some((answer, sum)) = saved.split_once(' ')
        && sum == checksum(answer)
    {
        return Ok(answer.into());
    }
    if let Some(answer) = unsaved().get(&path) {
        return Ok(answer.clone());
    }
    // Two writes in one tick leave the same stamp, so that tick must end before the files are read.
    thread::sleep(TIMESTAMP_TICK);
    let answer = read()?;
    let text = format!("{answer} {}", checksum(&answer));
    if fs::create_dir_all(memos)
        .and_then(|()| fs::write(&path, text))
        .is_err()
    {
        unsaved().insert(path, answer.clone());
    }
    Ok(answer)
}
