//! The changes that conditions make to a target.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use rdmalab_protocol::{Context, Result, workload::Wiring};

use super::watch::{Watch, wait_for};
use crate::{
    system::run,
    undo::{Change, Undo},
};

/// Dropping it takes the changes back, the last first.
#[derive(Default)]
pub(crate) struct Changes {
    made: Vec<Change>,
    pub wiring: Wiring,
    pub watch: Option<Watch>,
    /// The state of a port that takes a while to recover.
    pub port_state: Option<String>,
}

impl Changes {
    /// Without `after`, the file gets back what it held.
    pub(crate) fn write(&mut self, path: PathBuf, text: &str, after: Option<String>) -> Result<()> {
        let what = format!("cannot set {}", path.display());
        let after = after
            .map_or_else(|| fs::read_to_string(&path), Ok)
            .or_cannot_run(&what)?;
        self.made
            .push(Change::note(&Undo::Write(path.clone(), after))?);
        fs::write(&path, text).or_cannot_run(&what)
    }

    /// A command that fails is not undone: what it refused to replace is somebody else's.
    pub(crate) fn run(&mut self, command: &str, undo: String) -> Result<()> {
        let change = Change::note(&Undo::Run(undo))?;
        if let Err(error) = run(command) {
            change.withdraw();
            return Err(error);
        }
        self.made.push(change);
        Ok(())
    }

    pub(crate) fn afterwards(&mut self, command: String) -> Result<()> {
        self.made.push(Change::note(&Undo::Run(command))?);
        Ok(())
    }

    pub(crate) fn deny_nodes(&mut self) -> Result<()> {
        let what = "cannot list the device's nodes";
        for entry in fs::read_dir("/dev/infiniband").or_cannot_run(what)? {
            let path = entry.or_cannot_run(what)?.path();
            let mode = path.metadata().or_cannot_run(what)?.permissions().mode() & 0o777;
            let chmod = |mode| format!("chmod {mode:o} {}", path.display());
            self.run(&chmod(0), chmod(mode))?;
        }
        Ok(())
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.watch = None;
        self.made.drain(..).rev().for_each(drop);
        if let Some(file) = &self.port_state {
            let is_active = || fs::read_to_string(file).ok()?.find("ACTIVE");
            if let Err(error) = wait_for("the link to come back", is_active) {
                eprintln!("rdmalab agent: {error}");
            }
        }
    }
}
