//! Boots a guest on the fastest accelerator that works.

use std::{fs::File, os::fd::AsFd, path::PathBuf, time::Duration};

use rdmalab_kernel::{Arch, Cache};
use rdmalab_protocol::{
    Accelerator, Clock, Context, Error, Limits, Machine, Result, Wait, cannot_run,
};

use crate::{
    error::kernel_error,
    kvm::Kvm,
    monitor::Monitor,
    place::LinkEnd,
    qemu::{Files, Qemu},
    session::{Remote, Session},
};

/// KVM that takes longer than this to boot is no faster than emulation.
const KVM_TRIAL_DEADLINE: Duration = Duration::from_secs(10);

/// All that QEMU needs to start one kind of guest.
pub(crate) struct Boot {
    pub qemu: Qemu,
    pub machine: Machine,
    pub limits: Limits,
    pub image: PathBuf,
    pub initramfs: File,
    pub shares: Vec<PathBuf>,
    pub link: Option<LinkEnd>,
    pub kernel_args: Vec<String>,
    pub gdb: Option<PathBuf>,
}

/// A guest that runs.
pub(crate) struct Started {
    pub session: Session,
    pub monitor: Monitor,
    pub accelerator: Accelerator,
}

impl Boot {
    /// Returns once the agent has spoken.
    pub(crate) fn start_fastest(&self) -> Result<Started> {
        let deadline = self.limits.of(Wait::Boot);
        let emulate = || self.start(Accelerator::Tcg, deadline);
        if self.machine.clock == Clock::Instructions || self.qemu.arch != Arch::HOST {
            return emulate();
        }
        let cache = Cache::from_environment().map_err(kernel_error)?;
        match Kvm::recall(&cache, &self.qemu.version)? {
            Kvm::Works => self.start(Accelerator::Kvm, deadline),
            Kvm::Unusable => emulate(),
            Kvm::Untried(memo) => match self.start(Accelerator::Kvm, KVM_TRIAL_DEADLINE) {
                // KVM is to blame only if the same guest boots without it.
                Err(Error::TargetLost { .. }) => emulate().inspect(|_| memo.remember(false)),
                trial => trial.inspect(|_| memo.remember(true)),
            },
        }
    }

    fn start(&self, accelerator: Accelerator, deadline: Duration) -> Result<Started> {
        let mut started = self.spawn(accelerator, None)?;
        started
            .session
            .await_greeting(deadline, |_| Ok(Vec::new()))?;
        Ok(started)
    }

    /// Starts a guest where the one that saved `state` was.
    pub(crate) fn restore(&self, accelerator: Accelerator, state: &File) -> Result<Started> {
        let mut started = self.spawn(accelerator, Some(state))?;
        if let Err(error) = started.monitor.resume() {
            return cannot_run!(
                "cannot restore the saved guest: {error}\n{}",
                started.session.console(0)
            );
        }
        started.session.link.start_ticking();
        Ok(started)
    }

    fn spawn(&self, accelerator: Accelerator, state: Option<&File>) -> Result<Started> {
        let spawn = || {
            let (monitor, far_end) = Monitor::pair(self.limits.of(Wait::Boot))?;
            let command = |console: &File| {
                let files = Files {
                    image: &self.image,
                    initramfs: &self.initramfs,
                    shares: &self.shares,
                    console,
                    link: self.link.as_ref(),
                    kernel_args: &self.kernel_args,
                    gdb: self.gdb.as_deref(),
                    monitor: self.machine.is_restorable.then(|| far_end.as_fd()),
                    state,
                };
                self.qemu.command(self.machine, accelerator, &files)
            };
            let session = Session::spawn(Remote::Guest, self.limits, command)?;
            std::io::Result::Ok(Started {
                session,
                monitor,
                accelerator,
            })
        };
        spawn().or_cannot_run("cannot start QEMU")
    }
}
