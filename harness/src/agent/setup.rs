//! The first jobs on every target.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::symlink,
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{
    Agent, Cgroup, Device, PROGRAMS, cgroup, clock, facts,
    host::{Licence, Wishes, janitor},
    wire::Facts,
};
use crate::{
    accuracy::{OptIn, inject::KernelFiles},
    error::{Context, Result},
    job::Job,
    target::Provider,
};

#[derive(Serialize, Deserialize)]
pub enum Setup {
    Lab {
        provider: Provider,
        /// Which end of the link to another guest this is.
        side: Option<u8>,
    },
    Host(Wishes),
}

impl Setup {
    pub const NAME: &str = "setup";

    /// `stream` leads to the host.
    pub(super) fn into_agent(self, stream: Option<File>) -> Result<Agent> {
        let program = env::current_exe().or_cannot_run("cannot find the agent's program")?;
        let is_lab = matches!(self, Self::Lab { .. });
        let (device, cgroup, licence) = match self {
            Self::Lab { provider, side } => {
                let device = Device::create_in_lab(provider, side)?;
                (device, Cgroup::create("workload")?, Licence::Wedge)
            }
            Self::Host(wishes) => {
                // Only this process's end may close the janitor's pipe.
                std::mem::forget(janitor::hire(&program, stream)?);
                let cgroup = Cgroup::create(cgroup::ON_A_HOST)?;
                clock::end_without_ticks(wishes.silence, cgroup.clone());
                link_tracer(&program)?;
                (wishes.device()?, cgroup, wishes.licence)
            }
        };
        Ok(Agent {
            device,
            cgroup,
            licence,
            is_lab,
            program,
            kept: Default::default(),
        })
    }
}

/// Under the name rdmatrace, the agent's own program is the tracer.
fn link_tracer(program: &Path) -> Result<()> {
    let link = Path::new(PROGRAMS).join("rdmatrace");
    let _ = fs::remove_file(&link);
    let made = fs::create_dir_all(PROGRAMS).and_then(|()| symlink(program, &link));
    made.or_cannot_run(link.display())
}

#[derive(Serialize, Deserialize)]
pub struct Describe;

impl Job for Describe {
    const NAME: &'static str = "describe";
    type Event = Facts;

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Facts) + Sync)) -> Result<()> {
        emit(Facts {
            environment: facts::environment(agent.device())?,
            device: agent.device().clone(),
        });
        Ok(())
    }
}

/// Builds the opt-in module against the host's own headers.
#[derive(Serialize, Deserialize)]
pub struct PrepareOptIn;

impl Job for PrepareOptIn {
    const NAME: &'static str = "optin";
    type Event = OptIn;

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(OptIn) + Sync)) -> Result<()> {
        emit(OptIn::prepare(
            &KernelFiles::running()?,
            agent.device().driver(),
        )?);
        Ok(())
    }
}

/// Tells an agent the address of the other host's device.
#[derive(Serialize, Deserialize)]
pub struct Introduce(pub std::net::Ipv4Addr);

impl Job for Introduce {
    const NAME: &'static str = "introduce";
    type Event = ();

    fn run(self, agent: &mut Agent, _: &(dyn Fn(()) + Sync)) -> Result<()> {
        agent.device_mut().peer_ipv4 = Some(self.0);
        Ok(())
    }
}
