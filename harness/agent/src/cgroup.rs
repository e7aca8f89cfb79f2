//! The cgroup that holds workloads, and so marks the processes that faults may reach.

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
use rdmalab_protocol::{Context, Result};
use rdmalab_verbs::child::Preparation;
const HIERARCHY: &str = "/sys/fs/cgroup";

pub(crate) const ON_A_HOST: &str = "rdmalab";

/// Kills its members, and says whether it is gone.
pub fn remove(name: &str) -> bool {
    let path = Path::new(HIERARCHY).join(name);
    let _ = kill_members(&path);
    fs::remove_dir(&path).is_ok() || !path.exists()
}

/// A cgroup of the unified hierarchy.
#[derive(Clone, Debug)]
pub struct Cgroup {
    path: PathBuf,
    id: u64,
    procs: Arc<File>,
}

impl Cgroup {
    /// Makes it at the hierarchy's root, unless it exists.
    pub fn create(name: &str) -> Result<Self> {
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

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What `bpf_get_current_cgroup_id` returns for a member.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Makes the command's process a member before it runs its first instruction.
    pub fn adopt(&self, command: &mut Command) {
        Preparation::JoinCgroup(self.procs.clone()).add_to(command);
    }

    /// Runs `work` while the process `pid` is not a member.
    pub(crate) fn without<T>(&self, pid: u32, work: impl FnOnce() -> T) -> Result<T> {
        let move_to = |cgroup: &Path| {
            fs::write(cgroup.join("cgroup.procs"), pid.to_string())
                .or_cannot_run("move a process between cgroups")
        };
        move_to(Path::new(HIERARCHY))?;
        let outcome = work();
        move_to(&self.path).map(|()| outcome)
    }

    /// Sends SIGKILL to every member, and does not wait.
    pub fn kill_all(&self) -> Result<()> {
        kill_members(&self.path).or_cannot_run("cannot end the workload")
    }

    /// Whether no process is in it.
    pub fn is_empty(&self) -> bool {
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
