//! Boots a guest on the fastest accelerator that works.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use rdmalab_kernel::{Arch, Cache};
use rdmalab_protocol::{Accelerator, Clock, Context, Error, Limits, Machine, Result, Wait};

use crate::{
    error::kernel_error,
    kvm::Kvm,
    place::LinkEnd,
    qemu::{Files, Qemu},
    session::{Remote, Session},
};

/// KVM that takes longer than this to boot is no faster than emulation.
const KVM_TRIAL_DEADLINE: Duration = Duration::from_secs(10);

pub(crate) struct Boot<'a> {
    pub qemu: &'a Qemu,
    pub machine: Machine,
    pub limits: Limits,
    pub image: &'a Path,
    pub initramfs: &'a File,
    pub shares: &'a [PathBuf],
    pub link: Option<&'a LinkEnd>,
    pub kernel_args: &'a [String],
    pub gdb: Option<&'a Path>,
}

impl Boot<'_> {
    /// Returns once the agent has spoken.
    pub(crate) fn start_fastest(&self) -> Result<(Session, Accelerator)> {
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

    fn start(
        &self,
        accelerator: Accelerator,
        deadline: Duration,
    ) -> Result<(Session, Accelerator)> {
        let command = |console: &File| {
            let files = Files {
                image: self.image,
                initramfs: self.initramfs,
                shares: self.shares,
                console,
                link: self.link,
                kernel_args: self.kernel_args,
                gdb: self.gdb,
            };
            self.qemu.command(self.machine, accelerator, &files)
        };
        let mut session = Session::spawn(Remote::Guest, self.limits, command)
            .or_cannot_run("cannot start QEMU")?;
        session.await_greeting(deadline, |_| Ok(Vec::new()))?;
        Ok((session, accelerator))
    }
}
