//! Digests of files and source trees.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::error::{At, Result};

const SHA256_DIGITS: usize = 64;

/// Sixteen hex digits that identify a sequence.
pub fn short(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    format!("{:.16x}", hasher.finalize())
}

/// As `sha256sum` prints it.
pub fn of_file(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path).at(path)?, &mut hasher).at(path)?;
    Ok(format!("{:x}", hasher.finalize()))
}

/// The digest of a file's or a tree's contents, wherever it lies and however old it is.
///
/// Reading a kernel's source takes seconds, so `memos` remembers the answer until a file changes.
pub fn of_contents(root: &Path, memos: &Path) -> Result<String> {
    let mut files = Vec::new();
    list(root, &mut files)?;
    let memo = memos.join(short(files.iter().map(|(path, stat)| {
        let changed = (stat.ctime(), stat.ctime_nsec());
        format!("{path:?} {} {} {changed:?}", stat.ino(), stat.size())
    })));
    if let Ok(digest) = fs::read_to_string(&memo)
        && digest.len() == SHA256_DIGITS
    {
        return Ok(digest);
    }
    let digest = if root.is_dir() {
        of_tree(root, &files)?
    } else {
        of_file(root)?
    };
    // A read-only cache only loses the short cut.
    let _ = fs::create_dir_all(memos).and_then(|()| fs::write(&memo, &digest));
    Ok(digest)
}

fn of_tree(root: &Path, files: &[(PathBuf, Metadata)]) -> Result<String> {
    let mut hasher = Sha256::new();
    for (path, stat) in files {
        let name = path.strip_prefix(root).unwrap_or(path);
        hasher.update(name.as_os_str().as_bytes());
        hasher.update([0]);
        if stat.is_symlink() {
            hasher.update(fs::read_link(path).at(path)?.as_os_str().as_bytes());
        } else {
            hasher.update(of_file(path)?);
        }
        hasher.update([0]);
    }
    Ok(format!("{:x}", hasher.finalize()))
}

fn list(path: &Path, files: &mut Vec<(PathBuf, Metadata)>) -> Result<()> {
    let stat = fs::symlink_metadata(path).at(path)?;
    if stat.is_dir() {
        for child in children(path)? {
            if !child.ends_with(".git") {
                list(&child, files)?;
            }
        }
    } else if stat.is_file() || stat.is_symlink() {
        files.push((path.into(), stat));
    }
    Ok(())
}

/// A folder's entries, sorted.
pub fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).at(folder)?;
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.at(folder)?;
    paths.sort();
    Ok(paths)
}
