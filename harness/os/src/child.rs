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

/// One step that a child process takes before exec.
pub enum Preparation {
    /// Asks for a signal when the thread, not the process, that started the child ends.
    SignalAtParentsEnd(Signal),
    /// Joins the cgroup whose `cgroup.procs` this is.
    JoinCgroup(Arc<File>),
    /// Keeps a descriptor open across exec.
    Inherit(OwnedFd),
    /// Sets a resource's soft and hard limit.
    Limit(Resource, u64),
    /// Drops a capability from the bounding set, so that exec does not grant it to root.
    DropCapability(libc::c_ulong),
    /// Standard input becomes the controlling terminal of a new session.
    TakeTerminal,
}

impl Preparation {
    /// Makes the process that `command` starts take this step.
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
