//! The first jobs on every target.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::symlink,
    path::Path,
    time::Duration,
};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
use rdmalab_protocol::{Context, Error, Licence, Limits, Provider, Result, Wait};
use serde::{Deserialize, Serialize};

use crate::{
    adapters,
    agent::Agent,
    cgroup::{self, Cgroup},
    clock,
    device::Device,
    facts,
    inject::{KernelFiles, OptIn},
    janitor,
    job::Job,
    model::Parts,
    modelled::{self, UnknownAtStart},
    system::{PROGRAMS, SYSFS},
    wire::Facts,
    wishes::Wishes,
};

/// The request that makes an agent ready for jobs.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub limits: Limits,
    pub role: Role,
}

/// Whether the agent owns its machine.
#[derive(Serialize, Deserialize)]
pub enum Role {
    Lab {
        provider: Provider,
        /// Which end of the link to another guest this is.
        side: Option<u8>,
    },
    /// A guest of the lab, whose device is mlx5 on the firmware model.
    Modelled(Parts),
    Host(Wishes),
}

impl Setup {
    /// Names the request on the wire.
    pub const NAME: &str = "setup";

    /// `stream` leads to the host.
    pub(crate) fn into_agent(self, stream: Option<File>) -> Result<Agent> {
        let program = env::current_exe().or_cannot_run("cannot find the agent's program")?;
        clock::set_limits(self.limits);
        let (is_lab, mut unknown) = (
            !matches!(self.role, Role::Host(_)),
            UnknownAtStart(Vec::new()),
        );
        let (device, cgroup, licence) = match self.role {
            Role::Lab { provider, side } => {
                let device = Device::create_in_lab(provider, side)?;
                (device, Cgroup::create("workload")?, Licence::Wedge)
            }
            Role::Modelled(parts) => {
                let device;
                (device, unknown) = modelled::create(parts, &program)?;
                (device, Cgroup::create("workload")?, Licence::Wedge)
            }
            Role::Host(wishes) => {
                // Only this process's end may close the janitor's pipe.
                std::mem::forget(janitor::start(&program, stream)?);
                let cgroup = Cgroup::create(cgroup::ON_A_HOST)?;
                clock::end_without_ticks(wishes.silence, cgroup.clone());
                link_tracer(&program)?;
                (wishes.device()?, cgroup, wishes.licence)
            }
        };
        let mut agent = Agent {
            device,
            cgroup,
            licence,
            is_lab,
            program,
            kept: Default::default(),
        };
        agent.keep(unknown);
        Ok(agent)
    }
}

/// The name of the request that comes before the set-up, and that the host times.
pub const SPEED_TEST: &str = "speed";

/// A fixed amount of work in the kernel, which is where a target spends most of its time.
pub(crate) fn speed_test() -> Result<()> {
    let open = |_| File::open("/dev/null").map(drop);
    (0..3000).try_for_each(open).or_cannot_run("/dev/null")
}

/// Under the name rdmatrace, the agent's own program is the tracer.
fn link_tracer(program: &Path) -> Result<()> {
    let link = Path::new(PROGRAMS).join("rdmatrace");
    let _ = fs::remove_file(&link);
    let made = fs::create_dir_all(PROGRAMS).and_then(|()| symlink(program, &link));
    made.or_cannot_run(link.display())
}

/// The job that says what the target is.
#[derive(Serialize, Deserialize)]
pub struct Describe;

impl Job for Describe {
    const NAME: &'static str = "describe";
    type Event = Facts;

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Facts) + Sync)) -> Result<()> {
        let mut environment = facts::environment(agent.device())?;
        environment.hardware.unknown_commands = agent
            .take()
            .map_or(Vec::new(), |UnknownAtStart(commands)| commands);
        emit(Facts {
            environment,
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

    fn deadline(&self, limits: &Limits) -> Duration {
        limits.of(Wait::LongJob)
    }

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

impl Wishes {
    pub(crate) fn device(&self) -> Result<Device> {
        let found = match &self.create_on {
            Some(interface) => {
                self.licence.covers(Licence::Change, "creating a device")?;
                Device::create_on_host(self.provider.unwrap_or_default(), interface)
            }
            None => adapters::choose(Path::new(SYSFS), self),
        };
        let mut device = match found {
            Err(Error::CannotRun(_)) if self.can_lack_device => Device::default(),
            other => other?,
        };
        device.mtu_bytes = self.mtu_bytes;
        stay_near(&device.name);
        Ok(device)
    }
}

/// Keeps this process, and so its children, on the allowed CPUs that are local to the adapter.
fn stay_near(device: &str) {
    let this = Pid::from_raw(0);
    let list = fs::read_to_string(format!("{SYSFS}/{device}/device/local_cpulist"));
    let (Ok(list), Ok(allowed)) = (list, sched_getaffinity(this)) else {
        return;
    };
    let mut near = CpuSet::new();
    for cpu in cpus(&list).filter(|&cpu| allowed.is_set(cpu) == Ok(true)) {
        let _ = near.set(cpu);
    }
    // An empty set is refused, which leaves things as they were.
    let _ = sched_setaffinity(this, &near);
}

/// Reads `0-3,8`.
fn cpus(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_a_list_of_cpus() {
        assert_eq!(super::cpus("0-2,8\n").collect::<Vec<_>>(), [0, 1, 2, 8]);
    }
}
