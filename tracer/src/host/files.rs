//! Small readers for /proc and /sys.

use std::{fs, path::Path};

pub(crate) fn text(path: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub(crate) fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// A folder's entries, in order.
pub(crate) fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    names
}

/// The words after `key`, on the line that starts with it.
pub(crate) fn words<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key));
    rest.unwrap_or_default().split_whitespace()
}

/// A line such as `VmPin: 64 kB`, in bytes.
pub(crate) fn kilobytes(text: &str, key: &str) -> Option<u64> {
    words(text, key)
        .next()?
        .parse::<u64>()
        .ok()?
        .checked_mul(1024)
}

/// The network interfaces in a process's namespace.
pub(crate) fn interfaces(pid: u32) -> Option<Vec<String>> {
    let table = text(format!("/proc/{pid}/net/dev"))?;
    let rows = table.lines().filter_map(|line| line.split_once(':'));
    Some(rows.map(|(name, _)| name.trim().into()).collect())
}
