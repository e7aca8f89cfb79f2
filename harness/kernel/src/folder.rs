//! Lists, empties and fills folders.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::error::{At, Result};

/// Lists a folder's entries, sorted.
pub fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).at(folder)?;
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.at(folder)?;
    paths.sort();
    Ok(paths)
}

/// Lists the files and links below `root`, sorted and without `.git`, or `root` if it is no folder.
pub fn files(root: &Path) -> Result<Vec<PathBuf>> {
    if !root.is_dir() {
        return Ok(vec![root.into()]);
    }
    let walk = WalkDir::new(root).min_depth(1).sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git")
    {
        let entry = entry.map_err(io::Error::from).at(root)?;
        if entry.file_type().is_file() || entry.file_type().is_symlink() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

/// As [`files`], with the files of each folder outside the tree that a link leads to.
pub fn files_through_links(root: &Path) -> Result<Vec<PathBuf>> {
    fn add(folder: &Path, within: &[PathBuf], all: &mut Vec<PathBuf>) -> Result<()> {
        let within = [within, &[folder.canonicalize().at(folder)?]].concat();
        for path in files(folder)? {
            // A link into a folder that is being listed adds nothing, and one to above it is a loop.
            let is_apart = |listed: &PathBuf| {
                let real = path.canonicalize().unwrap_or_default();
                !real.starts_with(listed) && !listed.starts_with(real)
            };
            match path.is_symlink() && path.is_dir() && within.iter().all(is_apart) {
                true => add(&path, &within, all)?,
                false => all.push(path),
            }
        }
        Ok(())
    }
    let mut all = Vec::new();
    add(root, &[], &mut all).map(|()| all)
}

/// Whether a link leads to something outside `root`, which is a path without links.
pub fn leaves(link: &Path, root: &Path) -> bool {
    link.canonicalize()
        .is_ok_and(|real| !real.starts_with(root))
}

/// Creates a folder, or deletes all that it holds.
pub fn make_empty(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).at(folder)?;
    }
    fs::create_dir_all(folder).at(folder)
}

/// Writes an executable shell script.
pub fn write_script(path: &Path, body: &str) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\n{body}")).at(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).at(path)
}
