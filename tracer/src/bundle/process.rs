//! What one process is allowed, and what it sees.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::format::{Limit, Process};
use crate::{
    error::{Error, Result},
    host::{
        cgroup,
        files::{interfaces, kilobytes, names, text, words},
    },
};

const CAP_DAC_OVERRIDE: u32 = 1;
const CAP_IPC_LOCK: u32 = 14;
const LIBRARY_VARIABLES: [&str; 11] = [
    "NCCL_",
    "RCCL_",
    "UCX_",
    "FI_",
    "OMPI_MCA_btl",
    "OMPI_MCA_pml",
    "GLOO_",
    "MC_",
    "RDMAV_",
    "IBV_",
    "MLX5_",
];
const SECRET_WORDS: [&str; 6] = ["_KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL"];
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
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let status = text(folder.join("status")).ok_or_else(|| {
            Error::BadInput(format!(
                "there is no process {pid}: if it has ended, run `rdmatrace bundle` in the job's own script"
            ))
        })?;
        if let Err(error) = fs::read_dir(folder.join("root")) {
            return Err(Error::CannotRun(format!(
                "cannot look into process {pid} ({error}): run as its user, or as root"
            )));
        }
        Ok(Self {
            pid,
            folder,
            status,
        })
    }

    /// A path as the process sees it, which in a container is not as the host does.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.join("root").join(relative)
    }

    pub fn describe(&self) -> Process {
        let read = |name| text(self.folder.join(name));
        let limits = read("limits").unwrap_or_default();
        let limit = |name| parse_limit(words(&limits, name).next()?);
        let maps = read("maps");
        let is_first_namespace =
            read("uid_map").is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
        Process {
            pid: self.pid,
            comm: read("comm").unwrap_or_default(),
            memlock_bytes: limit("Max locked memory"),
            may_lock: self.has(CAP_IPC_LOCK).map(|has| has && is_first_namespace),
            pinned_bytes: kilobytes(&self.status, "VmPin:"),
            open_files_limit: limit("Max open files"),
            open_files: Some(names(self.folder.join("fd")).len() as u64).filter(|&n| n > 0),
            mappings: maps.as_ref().map(|maps| maps.lines().count() as u64),
            cgroup: cgroup::of_process(self.pid),
            rdma_core: self.rdma_core(&maps.unwrap_or_default()),
            interfaces: interfaces(self.pid).unwrap_or_default(),
            environment: library_variables(&read("environ").unwrap_or_default()),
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

fn library_variables(environ: &str) -> BTreeMap<String, String> {
    let is_wanted = |name: &str| {
        LIBRARY_VARIABLES
            .iter()
            .any(|start| name.starts_with(start))
            && !SECRET_WORDS
                .iter()
                .any(|word| name.to_ascii_uppercase().contains(word))
    };
    (environ
        .split('\0')
        .filter_map(|entry| entry.split_once('=')))
    .filter(|(name, _)| is_wanted(name))
    .map(|(name, value)| (name.into(), value.into()))
    .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_libraries_settings_are_taken_from_the_environment() {
        let environ = "HOME=/root\0NCCL_IB_PKEY=1\0MC_STORE_PASSWORD=x\0AWS_SECRET=y\0UCX_TLS=rc\0";
        let taken = super::library_variables(environ);
        assert!(taken.keys().eq(["NCCL_IB_PKEY", "UCX_TLS"]));
    }
}
