//! Changes to a host, each noted on disk with the way to take it back.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
};

use rdmalab_protocol::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{
    device,
    system::{self, STATE},
};

/// How to take back one change.
#[derive(Serialize, Deserialize)]
pub(crate) enum Undo {
    RemoveDevice(String),
    /// A driver that was loaded for this run. It stays if someone else has made a device with it.
    UnloadDriver(String),
    Run(String),
    Write(PathBuf, String),
}

/// A change that is taken back on drop or, failing that, by the janitor or the next run.
pub(crate) struct Change(PathBuf);

impl Change {
    /// Call it before making the change.
    pub(crate) fn note(undo: &Undo) -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let path = notes().join(format!("{:010}", NEXT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir_all(notes())
            .and_then(|()| fs::write(&path, serde_json::to_vec(undo)?))
            .or_cannot_run(path.display())?;
        Ok(Self(path))
    }

    /// Leaves it in place for as long as the agent lives.
    pub(crate) fn keep(self) {
        std::mem::forget(self);
    }

    /// Forgets a change that was not made after all.
    pub(crate) fn withdraw(self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        let noted = fs::read(&self.0).unwrap_or_default();
        // Each fails if there is nothing left to take back.
        match serde_json::from_slice(&noted) {
            Ok(Undo::RemoveDevice(name)) => drop(device::remove(&name)),
            Ok(Undo::UnloadDriver(module)) => {
                let ports = crate::adapters::ports(Path::new(system::SYSFS));
                if ports.iter().all(|port| port.driver != module) {
                    let _ = system::run(&format!("modprobe -r {module}"));
                }
            }
            Ok(Undo::Run(command)) => drop(system::run(&command)),
            Ok(Undo::Write(path, text)) => drop(fs::write(path, text)),
            Err(_) => {}
        }
        let _ = fs::remove_file(&self.0);
    }
}

/// Takes back every change that is still noted, the last first.
pub(crate) fn take_back_all() {
    let entries = fs::read_dir(notes()).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().rev().for_each(|path| drop(Change(path)));
}

fn notes() -> PathBuf {
    Path::new(STATE).join("undo")
}
