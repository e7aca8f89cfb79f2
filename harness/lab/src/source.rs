//! Where a command gets its targets.

use std::{env, path::PathBuf};

use rdmalab_protocol::{Context, HostOptions, Machine, Result, cannot_run};

use crate::{guests::Guests, host, place::Launcher, target::Target};

/// Any number of like guests, or one real host.
#[derive(Clone)]
pub enum Targets {
    Guests(Guests),
    Host {
        launcher: Launcher,
        host_options: HostOptions,
        reset_command: Option<String>,
    },
}

impl Targets {
    /// Boots a guest, or starts an agent on the host, which is what it is whatever `machine` says.
    pub fn boot(&self, machine: Machine) -> Result<Target> {
        let agent = own_program()?;
        match self {
            Self::Guests(guests) if machine.is_parallel => {
                crate::stale_code::retry(|| Target::guest(guests, machine, &agent))
            }
            Self::Guests(guests) => Target::guest(guests, machine, &agent),
            Self::Host {
                launcher,
                host_options,
                ..
            } => Target::host(launcher, host_options.clone(), &agent),
        }
    }

    /// Gives a target with a freshly started kernel.
    pub fn reboot(&self, machine: Machine) -> Result<Target> {
        match self {
            Self::Guests(_) => self.boot(machine),
            Self::Host {
                launcher,
                reset_command: Some(command),
                ..
            } => host::reset(launcher, command, || self.boot(machine)),
            Self::Host { launcher, .. } => cannot_run!(
                "the kernel of {launcher} can no longer be trusted: reboot it, or give --reset-command"
            ),
        }
    }

    /// The guests' kernel. A real host runs its own.
    pub fn kernel(&self) -> Option<&rdmalab_kernel::Kernel> {
        match self {
            Self::Guests(guests) => Some(&guests.kernel),
            Self::Host { .. } => None,
        }
    }

    pub(crate) fn can_reboot(&self) -> bool {
        !matches!(
            self,
            Self::Host {
                reset_command: None,
                ..
            }
        )
    }
}

/// The path of this program, which is the agent too.
pub fn own_program() -> Result<PathBuf> {
    let program = env::current_exe().or_cannot_run("cannot find rdmalab's own program")?;
    // Linux then gives the old path with " (deleted)" after it.
    match program.exists() {
        true => Ok(program),
        false => cannot_run!(
            "rdmalab's own file was replaced or removed while it ran: repeat the command"
        ),
    }
}
