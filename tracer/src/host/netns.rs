//! Reaches the devices in pods' network namespaces. Where RDMA namespaces are exclusive, the host's
//! sysfs and netlink do not have them.
//!
//! No namespace is held open, since its devices return to the host only once nothing holds it.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
};
use rdmatrace_nldev as nldev;

use super::{NODE_RUN, files, on_own_thread};

/// Where `ip netns`, containerd and CRI-O keep namespaces, and where Docker does, under `/run`.
const FOLDERS: [&str; 2] = ["netns", "docker/netns"];

/// The namespaces that may hold a device which the host does not see.
pub(crate) fn others() -> Vec<PathBuf> {
    if !nldev::is_exclusive().unwrap_or(false) {
        return Vec::new();
    }
    let children = |folder: PathBuf| {
        files::names(&folder)
            .into_iter()
            .map(move |name| folder.join(name))
    };
    FOLDERS
        .iter()
        .flat_map(|name| children(Path::new(NODE_RUN).join(name)))
        .collect()
}

/// Runs `work` with the netlink and the interfaces of a namespace.
pub(crate) fn within<T: Send>(namespace: &Path, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let file = File::open(namespace)?;
    on_own_thread(|| {
        setns(file, CloneFlags::CLONE_NEWNET)?;
        Ok(work())
    })?
}

/// Gives this thread alone the sysfs of its network namespace.
fn mount_sysfs() -> nix::Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    mount(
        Some("sysfs"),
        "/sys",
        Some("sysfs"),
        MsFlags::MS_RDONLY,
        NONE,
    )
}

/// Runs `read` where sysfs has `device`, or on the host if no such place is found.
pub(crate) fn of_device<T: Send>(device: &str, read: impl Fn() -> T + Sync) -> T {
    let there = || {
        nldev::device_index(device).ok()?;
        mount_sysfs().ok().map(|()| read())
    };
    let is_elsewhere = !Path::new("/sys/class/infiniband").join(device).exists();
    let namespaces = is_elsewhere.then(others).unwrap_or_default();
    (namespaces
        .iter()
        .find_map(|namespace| within(namespace, there).ok()?))
    .unwrap_or_else(&read)
}
