//! Puts a host back as it was, however the agent ends.
//!
//! Faults need no janitor: they are file descriptors of the agent, and end with it.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::{fs::DirBuilderExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{ChildStdin, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    accuracy::inject::unload_optin,
    agent::{cgroup, device, function_trace},
    error::{Context, Error, Result},
};

/// Root's alone, and empty again after a reboot, as is all that it speaks of.
pub const STATE: &str = "/run/rdmalab";
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// How to take back one change.
#[derive(Serialize, Deserialize)]
pub enum Undo {
    RemoveDevice(String),
    Run(String),
    Write(PathBuf, String),
}

/// A change that is taken back on drop or, failing that, by the janitor or the next run.
pub struct Change(PathBuf);

impl Change {
    /// Call it before making the change.
    pub fn note(undo: &Undo) -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let path = notes().join(format!("{:010}", NEXT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir_all(notes())
            .and_then(|()| fs::write(&path, serde_json::to_vec(undo)?))
            .or_cannot_run(path.display())?;
        Ok(Self(path))
    }

    /// Leaves it in place for as long as the agent lives.
    pub fn keep(self) {
        std::mem::forget(self);
    }

    /// For a change that was not made after all.
    pub fn withdraw(self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        let noted = fs::read(&self.0).unwrap_or_default();
        // Each fails if there is nothing left to take back.
        match serde_json::from_slice(&noted) {
            Ok(Undo::RemoveDevice(name)) => drop(device::remove(&name)),
            Ok(Undo::Run(command)) => drop(device::run(&command)),
            Ok(Undo::Write(path, text)) => drop(fs::write(path, text)),
            Err(_) => {}
        }
        let _ = fs::remove_file(&self.0);
    }
}

fn notes() -> PathBuf {
    Path::new(STATE).join("undo")
}

/// Takes the host for this agent, clears what an earlier one left, and starts a janitor. That does
/// its work when the returned pipe closes, and holds `stream` open until it is done.
pub fn hire(program: &Path, stream: Option<File>) -> Result<ChildStdin> {
    let made = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(STATE);
    let lock = made.and_then(|()| File::create(Path::new(STATE).join("lock")));
    let lock = lock.or_cannot_run(format_args!("{STATE} needs root"))?;
    if !patiently(|| !matches!(lock.try_lock(), Err(TryLockError::WouldBlock))) {
        return Err(Error::CannotRun(
            "another rdmalab is using this host".into(),
        ));
    }
    tidy();
    let mut janitor = Command::new(program);
    janitor.arg("janitor").process_group(0);
    // With the lock as its standard error, it keeps the next agent out until it has finished.
    janitor
        .stdin(Stdio::piped())
        .stdout(stream.map_or(Stdio::null(), Stdio::from))
        .stderr(lock);
    let mut janitor = janitor.spawn().or_cannot_run("start the janitor")?;
    Ok(janitor.stdin.take().expect("stdin is piped"))
}

/// The hidden `rdmalab janitor` command.
pub fn main() -> Result<u8> {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    tidy();
    Ok(0)
}

fn tidy() {
    patiently(|| cgroup::remove(cgroup::ON_A_HOST));
    function_trace::remove_instance();
    let entries = fs::read_dir(notes()).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().rev().for_each(|path| drop(Change(path)));
    unload_optin();
}

fn patiently(mut done: impl FnMut() -> bool) -> bool {
    (0..PATIENCE.div_duration_f32(POLL) as u32).any(|_| {
        let is_done = done();
        if !is_done {
            thread::sleep(POLL);
        }
        is_done
    })
}
