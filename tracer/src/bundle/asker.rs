//! Becomes the user who asked for a bundle through sudo, with that user's limits and variables.
//!
//! Root may lock any amount of memory and open any device, so a job that fails for its user would
//! succeed as root, and root's limits say nothing of the job's.

use std::env;

use nix::{
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::{self, Gid, Uid, User},
};
use rdmatrace_model::bundle::Limit;

use super::{
    process::{Environment, ProcessView},
    variables,
};
use crate::error::{Error, Result};

/// Each resource that can fail an RDMA job, by its line in `/proc/PID/limits`.
const RESOURCES: [(Resource, &str); 6] = [
    (Resource::RLIMIT_MEMLOCK, "Max locked memory"),
    (Resource::RLIMIT_NOFILE, "Max open files"),
    (Resource::RLIMIT_AS, "Max address space"),
    (Resource::RLIMIT_DATA, "Max data size"),
    (Resource::RLIMIT_STACK, "Max stack size"),
    (Resource::RLIMIT_NPROC, "Max processes"),
];

/// Whoever started this program.
pub(super) struct Asker {
    pub uid: Uid,
    pub environment: Environment,
    /// The process that ran sudo, or else this one's parent.
    pub shell: Option<ProcessView>,
    /// The user's group, if this process is root only through sudo.
    sudo_gid: Option<Gid>,
}

fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}

impl Asker {
    /// Call it before anything gives up root, since it reads root's processes.
    pub fn find() -> Result<Self> {
        let own = ProcessView::of(std::process::id())?;
        let mut environment: Environment = env::vars_os().collect();
        let through_sudo = number("SUDO_UID").filter(|&uid| uid != 0 && Uid::effective().is_root());
        let Some(uid) = through_sudo.map(Uid::from_raw) else {
            return Ok(Self {
                uid: Uid::current(),
                environment,
                shell: own.parent(),
                sudo_gid: None,
            });
        };
        // sudo may run in two processes, and its first has the variables as the user gave them.
        let ancestors = std::iter::successors(own.parent(), ProcessView::parent);
        let is_sudo = |process: &ProcessView| process.name() == "sudo";
        let sudo = ancestors
            .skip_while(|it| !is_sudo(it))
            .take_while(is_sudo)
            .last();
        if let Some(sudo) = &sudo {
            environment.retain(|name, _| name.to_str().is_some_and(variables::is_of_a_library));
            environment = sudo.environment().into_iter().chain(environment).collect();
        }
        let gid = number("SUDO_GID").map(Gid::from_raw);
        let gid = gid.or_else(|| Some(User::from_uid(uid).ok()??.gid));
        let unknown = || Error::CannotRun(format!("cannot find the group of user {uid}"));
        Ok(Self {
            uid,
            environment,
            shell: sudo.as_ref().unwrap_or(&own).parent(),
            sudo_gid: Some(gid.ok_or_else(unknown)?),
        })
    }

    /// Gives this process the user's limits, groups and id for good, if it is root through sudo.
    pub fn assume(&self) -> Result<()> {
        let Some(gid) = self.sudo_gid else {
            return Ok(());
        };
        let shell = self
            .shell
            .as_ref()
            .filter(|it| it.uid() == Some(self.uid.as_raw()));
        let groups = shell.map(ProcessView::groups).or_else(|| {
            let name = std::ffi::CString::new(User::from_uid(self.uid).ok()??.name).ok()?;
            unistd::getgrouplist(&name, gid).ok()
        });
        let assume = || {
            shell.map_or(Ok(()), take_limits)?;
            unistd::setgroups(&groups.unwrap_or_else(|| vec![gid]))?;
            unistd::setresgid(gid, gid, gid)?;
            unistd::setresuid(self.uid, self.uid, self.uid)
        };
        assume().map_err(|error: nix::Error| {
            Error::CannotRun(format!("cannot become user {}: {error}", self.uid))
        })
    }
}

/// Takes the limits of the user's shell, since sudo's session may have replaced them with root's.
///
/// A subshell that sets a limit and then becomes sudo leaves it only in this process. Such a limit
/// is lower than the shell's, and is not the default that the first process has.
fn take_limits(shell: &ProcessView) -> nix::Result<()> {
    let raw = |limit| match limit {
        Limit::Unlimited => libc::RLIM_INFINITY,
        Limit::Of(number) => number,
    };
    let first = ProcessView::any(1);
    for (resource, name) in RESOURCES {
        let of = |process: &ProcessView| process.limits(name).map(|both| both.map(raw));
        let (own, _) = getrlimit(resource)?;
        let is_default = first
            .as_ref()
            .and_then(of)
            .is_some_and(|[soft, _]| soft == own);
        if let Some([soft, hard]) = of(shell).filter(|[soft, _]| *soft <= own || is_default) {
            setrlimit(resource, soft, hard)?;
        }
    }
    Ok(())
}
