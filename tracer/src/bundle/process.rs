//! What one process is allowed, and what it sees.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use nix::unistd::{Gid, SysconfVar, sysconf};
use rdmatrace_model::bundle::{Limit, Process};

use crate::{
    error::{Error, Result},
    host::{
        cgroup,
        files::{interfaces, kilobytes, names, text, words},
    },
};

pub(super) type Environment = BTreeMap<OsString, OsString>;

const CAP_DAC_OVERRIDE: u32 = 1;
const CAP_IPC_LOCK: u32 = 14;
const LIBRARY_FOLDERS: [&str; 4] = [
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib64",
    "usr/lib",
];

pub(crate) struct ProcessView {
    pid: u32,
    folder: PathBuf,
    status: String,
}

impl ProcessView {
    pub fn of(pid: u32) -> Result<Self> {
        let view = Self::any(pid).ok_or_else(|| {
            Error::BadInput(format!(
                "there is no process {pid}: if it has ended, run `rdmatrace bundle` in the job's own script"
            ))
        })?;
        match fs::read_dir(view.path("")) {
            Ok(_) => Ok(view),
            Err(error) => Err(Error::CannotRun(format!(
                "cannot look into process {pid} ({error}): run as its user, or as root"
            ))),
        }
    }

    /// As [`ProcessView::of`], for a process of which only the status and the limits may be read.
    pub fn any(pid: u32) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let status = text(folder.join("status"))?;
        Some(Self {
            pid,
            folder,
            status,
        })
    }

    fn number(&self, key: &str) -> Option<u32> {
        words(&self.status, key).next()?.parse().ok()
    }

    pub fn parent(&self) -> Option<Self> {
        Self::any(self.number("PPid:")?)
    }

    pub fn name(&self) -> String {
        text(self.folder.join("comm")).unwrap_or_default()
    }

    pub fn uid(&self) -> Option<u32> {
        self.number("Uid:")
    }

    pub fn groups(&self) -> Vec<Gid> {
        let ids = words(&self.status, "Groups:").filter_map(|id| id.parse().ok());
        ids.map(Gid::from_raw).collect()
    }

    /// The soft and the hard limit on the line of `/proc/PID/limits` that has this name.
    pub fn limits(&self, name: &str) -> Option<[Limit; 2]> {
        let listed = text(self.folder.join("limits"))?;
        let mut both = words(&listed, name).map(parse_limit);
        Some([both.next()??, both.next()??])
    }

    /// The variables that it was started with.
    pub fn environment(&self) -> Environment {
        let all = fs::read(self.folder.join("environ")).unwrap_or_default();
        let split = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((
                OsStr::from_bytes(name).into(),
                OsStr::from_bytes(&value[1..]).into(),
            ))
        };
        all.split(|&byte| byte == 0).filter_map(split).collect()
    }

    /// When it started, less a second for the coarse clocks that say so.
    pub fn started(&self) -> Option<SystemTime> {
        /// Counted from the first field after the name.
        const START_FIELD: usize = 19;
        let stat = text(self.folder.join("stat"))?;
        let ticks = stat
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(START_FIELD)?;
        let seconds = ticks.parse::<u64>().ok()? / sysconf(SysconfVar::CLK_TCK).ok()?? as u64;
        let booted: u64 = words(&text("/proc/stat")?, "btime").next()?.parse().ok()?;
        Some(SystemTime::UNIX_EPOCH + Duration::from_secs((booted + seconds).saturating_sub(1)))
    }

    /// Its id, and those of its living descendants.
    pub fn family(&self) -> BTreeSet<u32> {
        let all = names("/proc").into_iter();
        let all = all.filter_map(|name| Self::any(name.parse().ok()?));
        let parents = BTreeMap::from_iter(all.filter_map(|it| Some((it.pid, it.number("PPid:")?))));
        let descends = |&pid: &u32| {
            let line = std::iter::successors(Some(pid), |pid| parents.get(pid).copied());
            line.take(parents.len()).any(|pid| pid == self.pid)
        };
        parents.keys().copied().filter(descends).collect()
    }

    /// A path as the process sees it, which in a container is not as the host does.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.join("root").join(relative)
    }

    /// Its `environment` has every variable, secrets too.
    pub fn describe(&self) -> Process {
        let read = |name| text(self.folder.join(name));
        let limit = |name| Some(self.limits(name)?[0]);
        let maps = read("maps");
        let is_first_namespace =
            read("uid_map").is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
        Process {
            pid: self.pid,
            comm: self.name(),
            memlock_bytes: limit("Max locked memory"),
            may_lock: self.has(CAP_IPC_LOCK).map(|has| has && is_first_namespace),
            pinned_bytes: kilobytes(&self.status, "VmPin:"),
            open_files_limit: limit("Max open files"),
            open_files: Some(names(self.folder.join("fd")).len() as u64).filter(|&n| n > 0),
            mappings: maps.as_ref().map(|maps| maps.lines().count() as u64),
            cgroup: cgroup::of_process(self.pid),
            rdma_core: self.rdma_core(&maps.unwrap_or_default()),
            interfaces: interfaces(self.pid).unwrap_or_default(),
            environment: readable(&self.environment()),
            withheld_variables: Vec::new(),
        }
    }

    fn has(&self, capability: u32) -> Option<bool> {
        let held = u64::from_str_radix(words(&self.status, "CapEff:").next()?, 16).ok()?;
        Some(held >> capability & 1 == 1)
    }

    /// The lowest limit on `resource` from the process's cgroup up. Absent if no `rdma.max` is visible.
    pub fn cgroup_limit(&self, device: &str, resource: &str) -> Option<Limit> {
        let (root, own) = (cgroup::root(), cgroup::of_process(self.pid)?);
        let limits = Path::new(own.trim_start_matches('/'))
            .ancestors()
            .filter_map(|level| {
                let listed = text(root.join(level).join("rdma.max"))?;
                let mut settings = words(&listed, &format!("{device} "));
                parse_limit(
                    settings.find_map(|word| word.strip_prefix(resource)?.strip_prefix('='))?,
                )
            });
        limits.min_by_key(|limit| match limit {
            Limit::Of(number) => *number,
            Limit::Unlimited => u64::MAX,
        })
    }

    /// By the file's mode alone: ACLs and a device cgroup are not seen.
    pub fn may_use(&self, relative: &str) -> bool {
        let Ok(node) = fs::metadata(self.path(relative)) else {
            return false;
        };
        let is = |key, id: u32| words(&self.status, key).last() == Some(&id.to_string());
        let in_group = words(&self.status, "Groups:").any(|id| id.parse() == Ok(node.gid()));
        let shift = match (is("Uid:", node.uid()), is("Gid:", node.gid()) || in_group) {
            (true, _) => 6,
            (false, true) => 3,
            (false, false) => 0,
        };
        node.mode() >> shift & 6 == 6 || self.has(CAP_DAC_OVERRIDE) == Some(true)
    }

    /// rdma-core 44.0 names its library `libibverbs.so.1.14.44.0`.
    fn rdma_core(&self, maps: &str) -> Option<String> {
        let installed = LIBRARY_FOLDERS
            .iter()
            .flat_map(|folder| names(self.path(folder)));
        maps.lines()
            .map(String::from)
            .chain(installed)
            .find_map(|name| {
                let (_, version) = name.split_once("libibverbs.so.1.")?.1.split_once('.')?;
                Some(version.to_owned())
            })
    }
}

fn parse_limit(word: &str) -> Option<Limit> {
    match word {
        "unlimited" | "max" => Some(Limit::Unlimited),
        number => number.parse().ok().map(Limit::Of),
    }
}

/// The variables as text, which is how a bundle holds them.
pub(super) fn readable(environment: &Environment) -> BTreeMap<String, String> {
    let text = |(name, value): (&OsString, &OsString)| {
        (
            name.to_string_lossy().into(),
            value.to_string_lossy().into(),
        )
    };
    environment.iter().map(text).collect()
}
