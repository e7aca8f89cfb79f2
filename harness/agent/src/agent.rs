//! The agent's state, which lasts from job to job.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    ffi::OsStr,
    path::PathBuf,
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError, mpsc::Receiver},
};

use rdmalab_protocol::{Permission, Result, exec::Input};

use crate::{cgroup::Cgroup, device::Device, system::search_path};

/// What a job can use on its target.
pub(crate) struct Agent {
    /// The device that workloads use.
    pub(crate) device: Device,
    /// The cgroup whose processes faults reach.
    pub(crate) cgroup: Cgroup,
    pub(crate) program: PathBuf,
    /// What the user has allowed on this target.
    pub(crate) permission: Permission,
    /// The target is one of the lab's guests.
    pub(crate) is_lab: bool,
    /// What the user types for an interactive program.
    pub(crate) input: Mutex<Receiver<Input>>,
    pub(crate) kept: HashMap<TypeId, Box<dyn Any + Send + Sync>>,
}

impl Agent {
    /// The cgroup that holds all of a tracer's processes.
    pub(crate) fn tracer_cgroup(&self) -> Result<Cgroup> {
        self.cgroup.sibling(crate::cgroup::TRACER)
    }

    pub(crate) fn input(&self) -> MutexGuard<'_, Receiver<Input>> {
        self.input.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Any program, inside the workload cgroup.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.with_device(program);
        self.cgroup.adopt(&mut command);
        command
    }

    /// `rdmalab workload`, inside the workload cgroup.
    pub(crate) fn workload_command(&self) -> Command {
        let mut command = self.bystander_command();
        self.cgroup.adopt(&mut command);
        command
    }

    /// `rdmalab workload`, where no fault may reach it.
    pub(crate) fn bystander_command(&self) -> Command {
        let mut command = self.with_device(&self.program);
        command.arg("workload");
        command
    }

    /// Holds one value of each type for a later job.
    pub(crate) fn keep<T: Any + Send>(&mut self, value: T) {
        let shareable = std::sync::Mutex::new(value);
        self.kept.insert(TypeId::of::<T>(), Box::new(shareable));
    }

    /// Takes back the value of this type that a job kept.
    pub(crate) fn take<T: Any + Send>(&mut self) -> Option<T> {
        let kept = self.kept.remove(&TypeId::of::<T>())?;
        let shareable = kept.downcast::<std::sync::Mutex<T>>().ok()?;
        shareable.into_inner().ok()
    }

    fn with_device(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env("PATH", search_path())
            .env("RDMALAB_DEVICE", &self.device.name)
            .env("RDMALAB_PORT", self.device.port.to_string())
            .env("RDMALAB_GID_INDEX", self.device.gid_index.to_string())
            .env("RDMALAB_ADDRESS", self.device.ipv4.to_string());
        command
    }
}

/// Sends one of a job's events to the host. Any thread may call it.
pub(crate) type Emit<'a, T> = &'a (dyn Fn(T) + Sync);
