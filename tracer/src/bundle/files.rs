//! Small readers for /proc and /sys.

use std::{fs, path::Path};

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// A folder's entries, in order.
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    names
}

/// The words after `key`, on the line that starts with it.
pub fn words<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key));
    rest.unwrap_or_default().split_whitespace()
}

/// A line such as `VmPin: 64 kB`, in bytes.
pub fn kilobytes(text: &str, key: &str) -> Option<u64> {
    words(text, key)
        .next()?
        .parse::<u64>()
        .ok()?
        .checked_mul(1024)
}
