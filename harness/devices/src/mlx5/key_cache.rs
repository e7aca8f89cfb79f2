//! The memory keys that mlx5_ib keeps for the next regions.

use std::{fs, path::Path};

/// It has a folder for each size of key.
const CACHE: &str = "/sys/kernel/debug/mlx5/0001:00:00.0/mr_cache";

/// Destroys the spare keys, as far as the kernel lets it.
pub(crate) fn empty() {
    for bucket in fs::read_dir(CACHE).into_iter().flatten().flatten() {
        let _ = empty_bucket(&bucket.path());
    }
}

fn empty_bucket(folder: &Path) -> Option<()> {
    let read = |name| -> Option<u64> {
        let text = fs::read_to_string(folder.join(name)).ok()?;
        text.trim().parse().ok()
    };
    // The size counts the keys in use too, and may not be set below their number.
    let in_use = read("size")?.checked_sub(read("cur")?)?;
    fs::write(folder.join("size"), in_use.to_string()).ok()
}
