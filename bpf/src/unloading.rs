//! Makes `rmmod` and `modprobe -r` wait while hooks that pin a module are attached or detached.
//!
//! Both read the module's `refcnt` in sysfs before they ask the kernel to unload it. A lease on
//! that file holds up whoever opens it, and so does a fanotify group where sysfs takes no leases.
//! The kernel ends either one with the process, so nothing stays held after `kill -9`.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::FileExt},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};

use crate::sys;

const PAUSE: Duration = Duration::from_millis(2);
/// A lease is refused while another process has the file open, which is never for long.
const LEASE_TRIES: usize = 50;
/// The kernel may drop a detached program's reference from a worker, after a grace period.
const RELEASE_TRIES: usize = 500;

/// While it lives, tools that would unload one module wait.
pub struct UnloadDelay {
    folder: PathBuf,
    references: File,
    _group: Option<Fanotify>,
}

impl UnloadDelay {
    /// Fails if `module` is not loaded, or if this kernel has no way to make a tool wait.
    pub fn begin(module: &str) -> io::Result<Self> {
        let folder = Path::new("/sys/module").join(module);
        let path = folder.join("refcnt");
        let references = File::open(&path)?;
        let group = match lease(&references) {
            Ok(()) => None,
            Err(_) => {
                let flags = InitFlags::FAN_CLASS_CONTENT | InitFlags::FAN_CLOEXEC;
                let group = Fanotify::init(flags, EventFFlags::O_RDONLY)?;
                let (add, opens) = (MarkFlags::FAN_MARK_ADD, MaskFlags::FAN_OPEN_PERM);
                group.mark(add, opens, &references, Some(&path))?;
                Some(group)
            }
        };
        Ok(Self {
            folder,
            references,
            _group: group,
        })
    }

    /// Ends the delay once only other modules refer to this one. A process that has one of its
    /// devices open refers to it too, so this waits for a second at most.
    pub fn end_when_unpinned(self) {
        let is_unpinned = || {
            let mut text = [0; 16];
            let length = self.references.read_at(&mut text, 0).ok()?;
            let count: usize = str::from_utf8(&text[..length]).ok()?.trim().parse().ok()?;
            Some(count <= fs::read_dir(self.folder.join("holders")).ok()?.count())
        };
        for _ in 0..RELEASE_TRIES {
            if is_unpinned() != Some(false) {
                return;
            }
            thread::sleep(PAUSE);
        }
    }
}

fn lease(file: &File) -> io::Result<()> {
    for _ in 1..LEASE_TRIES {
        match sys::lease(file.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => thread::sleep(PAUSE),
            outcome => return outcome,
        }
    }
    sys::lease(file.as_fd())
}
