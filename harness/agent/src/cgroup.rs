//! The cgroups that tell workloads, which faults may reach, from the tracer and the measuring process.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rdmalab_os::child::Preparation;
use rdmalab_protocol::{Context, Result};

const HIERARCHY: &str = "/sys/fs/cgroup";

pub(crate) const ON_A_HOST: &str = "rdmalab";

/// What follows the name of the workloads' cgroup in those of the two others.
pub(crate) const METER: &str = "_meter";
pub(crate) const TRACER: &str = "_tracer";

/// Kills its members, and says whether it is gone.
pub(crate) fn remove(name: &str) -> bool {
    let _ = kill_members(&Path::new(HIERARCHY).join(name));
    remove_if_empty(name)
}

/// Says whether it is gone.
pub(crate) fn remove_if_empty(name: &str) -> bool {
    let path = Path::new(HIERARCHY).join(name);
    fs::remove_dir(&path).is_ok() || !path.exists()
}

/// A cgroup of the unified hierarchy.
#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    path: PathBuf,
    id: u64,
    procs: Arc<File>,
}

impl Cgroup {
    /// Makes it at the hierarchy's root, unless it exists.
    pub(crate) fn create(name: &str) -> Result<Self> {
        let path = Path::new(HIERARCHY).join(name);
        let create = || -> std::io::Result<Self> {
            fs::create_dir_all(&path)?;
            let procs = File::options().write(true).open(path.join("cgroup.procs"));
            Ok(Self {
                id: path.metadata()?.ino(),
                procs: Arc::new(procs?),
                path: path.clone(),
            })
        };
        create().or_cannot_run(format!(
            "cannot make {}, which needs root and cgroup v2",
            path.display()
        ))
    }

    /// The cgroup whose name is this one's and then `suffix`.
    pub(crate) fn sibling(&self, suffix: &str) -> Result<Self> {
        let name = self.path.file_name().unwrap_or_default().display();
        Self::create(&format!("{name}{suffix}"))
    }

    /// The ids of its processes.
    pub(crate) fn members(&self) -> Vec<u32> {
        let listed = fs::read_to_string(self.path.join("cgroup.procs")).unwrap_or_default();
        listed.lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// The CPU time of all that have ever been in it, on the target's clock.
    pub(crate) fn cpu_ns(&self) -> Result<u64> {
        let (path, doing) = (
            self.path.join("cpu.stat"),
            "cannot read a cgroup's CPU time",
        );
        let counts = fs::read_to_string(path).or_cannot_run(doing)?;
        let used = counts
            .lines()
            .find_map(|line| line.strip_prefix("usage_usec "));
        Ok(used
            .unwrap_or_default()
            .parse::<u64>()
            .or_cannot_run(doing)?
            * 1000)
    }

    /// The cgroup's folder.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// What `bpf_get_current_cgroup_id` returns for a member.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Makes the command's process a member before it runs its first instruction.
    pub(crate) fn adopt(&self, command: &mut Command) {
        Preparation::JoinCgroup(self.procs.clone()).add_to(command);
    }

    /// Sends SIGKILL to every member, and does not wait.
    pub(crate) fn kill_all(&self) -> Result<()> {
        kill_members(&self.path).or_cannot_run(format_args!("cannot empty {}", self.path.display()))
    }

    /// Whether no process is in it.
    pub(crate) fn is_empty(&self) -> bool {
        fs::read_to_string(self.path.join("cgroup.events"))
            .is_ok_and(|events| events.contains("populated 0"))
    }
}

fn kill_members(cgroup: &Path) -> io::Result<()> {
    if cgroup.join("cgroup.kill").exists() {
        return fs::write(cgroup.join("cgroup.kill"), "1");
    }
    // Before Linux 5.14 each is killed by its id, and can have forked meanwhile.
    let mut killed = HashSet::new();
    loop {
        let members = fs::read_to_string(cgroup.join("cgroup.procs"))?;
        let pids = members.lines().filter_map(|pid| pid.parse().ok());
        // A process of another pid namespace is listed as 0.
        let new = Vec::from_iter(pids.filter(|&pid| pid > 0 && killed.insert(pid)));
        if new.is_empty() {
            return Ok(());
        }
        for pid in new {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}
