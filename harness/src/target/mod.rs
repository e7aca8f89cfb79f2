//! Where jobs run: a byte stream to an agent. The lab's agent is in a QEMU guest.

mod console;
mod environment;
mod guest;
mod initramfs;
mod interrupt;
mod kvm;
mod link;
mod qemu;
mod tsc;

use std::{path::Path, time::Duration};

pub use environment::{Accelerator, Clock, Environment, Machine, Provider};
use guest::{Boot, Guest};
pub use interrupt::is_raised as interrupted;
use kvm::Kvm;
use qemu::Qemu;
use rdmalab_kernel::{Cache, Kernel};

use crate::{
    agent::setup::{Describe, Setup},
    error::{Context, Error, Result},
    job::Job,
};

const BOOT_DEADLINE: Duration = Duration::from_secs(300);
/// KVM that takes longer than this to boot is no faster than emulation.
const KVM_TRIAL_DEADLINE: Duration = Duration::from_secs(10);

/// Dropping it ends the guest.
pub struct Target {
    guest: Guest,
    kernel: Kernel,
    environment: Environment,
}

impl Target {
    /// Boots a guest with one active device. `agent` is the `rdmalab` program.
    pub fn lab(kernel: Kernel, provider: Provider, machine: Machine, agent: &Path) -> Result<Self> {
        if interrupted() {
            return Err(Error::Interrupted);
        }
        Self::boot(kernel, provider, machine, agent).map_err(|error| match error {
            Error::TargetLost { what, console } => {
                Error::CannotRun(format!("the guest did not start: {what}\n{console}"))
            }
            other => other,
        })
    }

    fn boot(kernel: Kernel, provider: Provider, machine: Machine, agent: &Path) -> Result<Self> {
        let qemu = Qemu::find()?;
        let mut guest = start_fastest(&Boot {
            qemu: &qemu,
            machine,
            image: &kernel.image(),
            initramfs: &initramfs::build(&kernel, agent)?,
        })?;
        let setup = Setup {
            provider,
            kernel_folder: kernel.folder.clone(),
        };
        guest.call(Setup::NAME, &setup, BOOT_DEADLINE, |_| Ok(()))?;
        let mut facts = None;
        run_on(&mut guest, Describe, BOOT_DEADLINE, |event| {
            facts = Some(event);
            Ok(())
        })?;
        let facts = facts.ok_or_else(|| Error::CannotRun("the agent gave no facts".into()))?;
        let environment = Environment {
            kernel: facts.kernel,
            kernel_config: kernel.config_digest().map_err(kernel_error)?,
            provider,
            device: facts.device.name,
            clock: machine.clock,
            accelerator: guest.accelerator,
            arch: std::env::consts::ARCH.into(),
            cpus: machine.cpus,
            memory_mib: machine.memory_mib,
            rdma_core: facts.rdma_core,
            qemu: qemu.version,
        };
        Ok(Self {
            guest,
            kernel,
            environment,
        })
    }

    /// Runs a job to its end. `deadline` covers all of it, on the host's clock.
    ///
    /// The target takes more jobs after the job's own error, and after no other.
    pub fn run<J: Job>(
        &mut self,
        job: J,
        deadline: Duration,
        on_event: impl FnMut(J::Event) -> Result<()>,
    ) -> Result<()> {
        run_on(&mut self.guest, job, deadline, on_event)
    }

    pub fn collect<J: Job>(&mut self, job: J, deadline: Duration) -> Result<Vec<J::Event>> {
        let mut events = Vec::new();
        self.run(job, deadline, |event| {
            events.push(event);
            Ok(())
        })?;
        Ok(events)
    }

    /// How long it may give no sign of life, unless the user says otherwise.
    pub fn set_silence(&mut self, limit: Duration) {
        self.guest.silence = limit;
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The kernel's warnings and worse, since it booted.
    pub fn console(&self) -> String {
        self.guest.console()
    }
}

fn run_on<J: Job>(
    guest: &mut Guest,
    job: J,
    deadline: Duration,
    mut on_event: impl FnMut(J::Event) -> Result<()>,
) -> Result<()> {
    guest.call(J::NAME, &job, deadline, |json| {
        on_event(serde_json::from_slice(json).or_cannot_run("cannot read the agent's event")?)
    })
}

fn start_fastest(boot: &Boot) -> Result<Guest> {
    let emulate = || boot.start(Accelerator::Tcg, BOOT_DEADLINE);
    if boot.machine.clock == Clock::Instructions {
        return emulate();
    }
    let cache = Cache::from_environment().map_err(kernel_error)?;
    match Kvm::recall(&cache, &boot.qemu.version)? {
        Kvm::Works => boot.start(Accelerator::Kvm, BOOT_DEADLINE),
        Kvm::Unusable => emulate(),
        Kvm::Untried(memo) => match boot.start(Accelerator::Kvm, KVM_TRIAL_DEADLINE) {
            // KVM is to blame only if the same guest boots without it.
            Err(Error::TargetLost { .. }) => emulate().inspect(|_| memo.remember(false)),
            trial => trial.inspect(|_| memo.remember(true)),
        },
    }
}

pub fn kernel_error(error: rdmalab_kernel::Error) -> Error {
    match error {
        rdmalab_kernel::Error::BadInput(text) => Error::BadInput(text),
        rdmalab_kernel::Error::CannotRun(text) => Error::CannotRun(text),
    }
}
