//! The first job of every lab guest.

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{Agent, Cgroup, Device, wire::Facts};
use crate::{
    error::{Context, Result},
    job::Job,
    target::Provider,
};

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub provider: Provider,
    pub kernel_folder: PathBuf,
}

impl Setup {
    pub const NAME: &str = "setup";

    pub(super) fn into_agent(self) -> Result<Agent> {
        Ok(Agent {
            device: Device::create(self.provider)?,
            cgroup: Cgroup::create("workload")?,
            program: std::env::current_exe().or_cannot_run("cannot find the agent's program")?,
            kernel_folder: self.kernel_folder,
            kept: Default::default(),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Describe;

impl Job for Describe {
    const NAME: &'static str = "describe";
    type Event = Facts;

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Facts) + Sync)) -> Result<()> {
        let names = nix::sys::utsname::uname().or_cannot_run("uname")?;
        emit(Facts {
            kernel: names.release().to_string_lossy().into(),
            device: agent.device().clone(),
            rdma_core: rdma_core_version(),
        });
        Ok(())
    }
}

/// rdma-core 44.0 names its library `libibverbs.so.1.14.44.0`.
fn rdma_core_version() -> Option<String> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let installed = fs::read_link("/usr/lib/x86_64-linux-gnu/libibverbs.so.1").unwrap_or_default();
    [maps.as_str(), installed.to_str()?]
        .into_iter()
        .flat_map(str::lines)
        .find_map(|line| line.split_once("libibverbs.so.1.")?.1.split_once('.'))
        .map(|(_, version)| version.into())
}
