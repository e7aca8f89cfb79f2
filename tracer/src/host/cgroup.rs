//! Cgroups of the unified hierarchy, by id and by path.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustc_hash::FxHashMap;

const REMEMBERED: usize = 4096;

pub(crate) fn root() -> PathBuf {
    let hybrid = Path::new("/sys/fs/cgroup/unified");
    if hybrid.exists() {
        hybrid.to_owned()
    } else {
        "/sys/fs/cgroup".into()
    }
}

pub(crate) fn of_process(pid: u32) -> Option<String> {
    let listed = super::files::text(format!("/proc/{pid}/cgroup"))?;
    listed
        .lines()
        .find_map(|line| Some(line.strip_prefix("0::")?.into()))
}

/// A cgroup's path without the mount point or the leading slash.
pub(crate) fn within(path: &Path) -> &Path {
    path.strip_prefix(root())
        .or_else(|_| path.strip_prefix("/"))
        .unwrap_or(path)
}

/// Returns the id and depth of the cgroup at `path`, which may include the mount point.
pub fn identify(path: &Path) -> std::io::Result<(u64, u32)> {
    let root = root();
    let folder = root.join(within(path)).canonicalize()?;
    let depth = folder
        .components()
        .count()
        .saturating_sub(root.components().count());
    Ok((
        fs::metadata(folder.join("cgroup.procs"))
            .and(fs::metadata(&folder))?
            .ino(),
        depth as u32,
    ))
}

/// A cache of cgroup paths, by id.
#[derive(Default)]
pub struct Paths(FxHashMap<u64, Option<Arc<str>>>);

impl Paths {
    /// Finds the path of the cgroup `id`, looking first at that of `pid`, which was in it a moment
    /// ago.
    pub fn get(&mut self, id: u64, pid: u32) -> Option<Arc<str>> {
        if self.0.len() >= REMEMBERED {
            self.0.clear();
        }
        let find = || {
            let current = of_process(pid)
                .filter(|path| identify(Path::new(path)).is_ok_and(|(found, _)| found == id));
            current.map(Arc::from).or_else(|| search(id))
        };
        self.0.entry(id).or_insert_with(find).clone()
    }
}

fn search(id: u64) -> Option<Arc<str>> {
    let root = root();
    let mut folders = vec![root.clone()];
    while let Some(folder) = folders.pop() {
        if fs::metadata(&folder).is_ok_and(|found| found.ino() == id) {
            return Some(
                Path::new("/")
                    .join(folder.strip_prefix(&root).ok()?)
                    .to_string_lossy()
                    .into(),
            );
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|e| e.path()),
        );
    }
    None
}
