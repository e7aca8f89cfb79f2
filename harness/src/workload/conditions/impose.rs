//! Brings conditions about on the target, and puts everything back.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use nix::sys::resource::{RLIM_INFINITY, Resource};
use rdmalab_verbs::{Gid, child::Preparation};
use serde::{Deserialize, Serialize};

use super::{
    Conditions, GidSlot, Limit, Node,
    network::{await_slot, wait_for},
    watch::Watch,
};
use crate::{
    agent::{
        Agent,
        device::run,
        host::janitor::{Change, Undo},
    },
    error::{Context, Error, Result},
    target::Provider,
    workload::Port,
};

/// The hard limit that a guest starts with.
pub const MOST_OPEN_FILES: u64 = 524_288;
const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
const CAP_IPC_LOCK: libc::c_ulong = 14;

/// What conditions change about the path that a workload is to take.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wiring {
    pub gid_index: Option<u8>,
    /// The device at the other end of the link.
    pub far: Option<Port>,
}

/// Dropping it lifts the conditions.
pub struct Imposed {
    conditions: Conditions,
    pub wiring: Wiring,
    pub(super) changes: Vec<Change>,
    pub(super) watch: Option<Watch>,
    /// The state of a port that takes a while to recover.
    pub(super) port_state: Option<String>,
}

impl Imposed {
    pub fn new(agent: &Agent, conditions: &Conditions) -> Result<Self> {
        conditions.validate().map_err(Error::BadInput)?;
        let mut imposed = Self {
            conditions: conditions.clone(),
            wiring: Wiring::default(),
            changes: Vec::new(),
            watch: None,
            port_state: None,
        };
        if conditions.impairs_link() {
            imposed.impair(agent, conditions)?;
        }
        let device = agent.device();
        let limits = [
            ("hca_object", conditions.cgroup_objects),
            ("hca_handle", conditions.cgroup_handles),
        ];
        for (resource, limit) in limits {
            if let Some(Limit::Of(most)) = limit {
                let setting = |value: &str| format!("{} {resource}={value}", device.name);
                let file = agent.workload_cgroup().path().join("rdma.max");
                imposed.write(file, &setting(&most.to_string()), Some(setting("max")))?;
            }
        }
        let changes_network = conditions.peer.is_some() || conditions.link.is_some();
        let is_shared = changes_network
            || conditions.max_map_count.is_some()
            || conditions.device_node.is_some();
        if is_shared && !agent.is_lab() {
            return Err(Error::CannotRun(format!(
                "`{conditions}` would change the whole machine, so it needs the lab"
            )));
        }
        if (changes_network || conditions.gid.is_some()) && device.provider != Provider::Rxe {
            return Err(Error::CannotRun(format!(
                "`{conditions}` needs RoCE: use --provider rxe"
            )));
        }
        if let Some(limit) = conditions.max_map_count {
            imposed.write(
                "/proc/sys/vm/max_map_count".into(),
                &limit.or(i32::MAX as u64).to_string(),
                None,
            )?;
        }
        if conditions.device_node == Some(Node::Denied) {
            imposed.deny_nodes()?;
        }
        imposed.wiring.gid_index = match conditions.gid {
            None | Some(GidSlot::Valid) => None,
            Some(GidSlot::Index(index)) => Some(index),
            Some(GidSlot::Empty) => Some(await_slot(&device.name, device.port, Gid::UNSPECIFIED)?),
        };
        if let Some(peer) = conditions.peer {
            imposed.hide_peer(device, peer)?;
        }
        if let Some(wire) = conditions.link {
            imposed.add_far_device(device, wire)?;
        }
        Ok(imposed)
    }

    /// Gives a process its limits, and tells it the path.
    pub fn apply(&self, command: &mut Command) {
        if let Some(index) = self.wiring.gid_index {
            command.env("RDMALAB_GID_INDEX", index.to_string());
        }
        if let Some(far) = &self.wiring.far {
            command.env("RDMALAB_PEER_DEVICE", &far.device);
            command.env("RDMALAB_PEER_GID_INDEX", far.gid_index.to_string());
        }
        let Conditions {
            memlock,
            open_files,
            device_node,
            ..
        } = self.conditions;
        let limits = [
            (
                Resource::RLIMIT_MEMLOCK,
                memlock.map(|limit| limit.or(RLIM_INFINITY)),
            ),
            (
                Resource::RLIMIT_NOFILE,
                open_files.map(|limit| limit.or(MOST_OPEN_FILES)),
            ),
        ];
        let dropped = [
            memlock.map(|_| CAP_IPC_LOCK),
            device_node.map(|_| CAP_DAC_OVERRIDE),
        ];
        for (resource, limit) in limits {
            limit.inspect(|&limit| Preparation::Limit(resource, limit).add_to(command));
        }
        for capability in dropped.into_iter().flatten() {
            Preparation::DropCapability(capability).add_to(command);
        }
    }

    /// Without `after`, the file gets back what it held.
    pub(super) fn write(&mut self, path: PathBuf, text: &str, after: Option<String>) -> Result<()> {
        let what = format!("cannot set {}", path.display());
        let after = after
            .map_or_else(|| fs::read_to_string(&path), Ok)
            .or_cannot_run(&what)?;
        self.changes
            .push(Change::note(&Undo::Write(path.clone(), after))?);
        fs::write(&path, text).or_cannot_run(&what)
    }

    /// A command that fails is not undone: what it refused to replace is somebody else's.
    pub(super) fn run(&mut self, command: &str, undo: String) -> Result<()> {
        let change = Change::note(&Undo::Run(undo))?;
        if let Err(error) = run(command) {
            change.withdraw();
            return Err(error);
        }
        self.changes.push(change);
        Ok(())
    }

    pub(super) fn afterwards(&mut self, command: String) -> Result<()> {
        self.changes.push(Change::note(&Undo::Run(command))?);
        Ok(())
    }

    fn deny_nodes(&mut self) -> Result<()> {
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

impl Drop for Imposed {
    fn drop(&mut self) {
        self.watch = None;
        self.changes.drain(..).rev().for_each(drop);
        if let Some(file) = &self.port_state {
            let is_active = || fs::read_to_string(file).ok()?.find("ACTIVE");
            if let Err(error) = wait_for("the link to come back", is_active) {
                eprintln!("rdmalab agent: {error}");
            }
        }
    }
}
