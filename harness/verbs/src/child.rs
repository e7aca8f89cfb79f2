//! What a child process does between fork and exec. Only system calls are safe there.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::Command,
    sync::Arc,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::Signal,
    },
};

pub enum Preparation {
    /// The kernel watches the thread that starts the child, and not its process.
    SignalAtParentsEnd(Signal),
    /// With the cgroup's `cgroup.procs`.
    JoinCgroup(Arc<File>),
    Inherit(OwnedFd),
    Limit(Resource, u64),
    /// Root's exec grants only the capabilities that are left.
    DropCapability(libc::c_ulong),
    /// Standard input becomes the controlling terminal of a new session.
    TakeTerminal,
}

impl Preparation {
    pub fn add_to(self, command: &mut Command) {
        // SAFETY: `make` takes no lock and allocates nothing.
        unsafe { command.pre_exec(move || self.make()) };
    }

    fn make(&self) -> io::Result<()> {
        match self {
            Self::SignalAtParentsEnd(signal) => prctl::set_pdeathsig(*signal)?,
            Self::JoinCgroup(procs) => (&**procs).write_all(b"0")?,
            Self::Inherit(file) => _ = fcntl(file, FcntlArg::F_SETFD(FdFlag::empty()))?,
            Self::Limit(resource, limit) => setrlimit(*resource, *limit, *limit)?,
            Self::DropCapability(number) => {
                // SAFETY: the request takes no pointer.
                Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, *number, 0, 0, 0) })?;
            }
            Self::TakeTerminal => {
                nix::unistd::setsid()?;
                // SAFETY: the request takes no pointer.
                Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) })?;
            }
        }
        Ok(())
    }
}
