//! The records of a bundle, one JSON object a line. The tracer's own records follow them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The version of this format, given in the first record.
pub const SCHEMA: u32 = 1;

/// One line of a bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Bundle(Host),
    Process(Process),
    Device(Device),
    KernelLog { message: String },
}

/// The machine on which a bundle was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub schema: u32,
    pub rdmatrace: String,
    /// Names and addresses have been replaced.
    pub anonymous: bool,
    pub host: String,
    pub kernel: String,
    pub architecture: String,
    pub distribution: Option<String>,
    /// Each loaded RDMA module, with its version if it is built outside the kernel's tree.
    pub modules: BTreeMap<String, Option<String>>,
    pub peer_memory_modules: Vec<String>,
    pub max_map_count: Option<u64>,
    pub available_bytes: Option<u64>,
    /// What could not be gathered, and why.
    pub missing: Vec<String>,
}

/// The value of a resource limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Unlimited,
    #[serde(untagged)]
    Of(u64),
}

/// The limits and environment of the failing process. An absent value could not be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    pub comm: String,
    pub memlock_bytes: Option<Limit>,
    /// It has CAP_IPC_LOCK where that counts: in the first user namespace.
    pub may_lock: Option<bool>,
    pub pinned_bytes: Option<u64>,
    pub open_files_limit: Option<Limit>,
    pub open_files: Option<u64>,
    pub mappings: Option<u64>,
    pub cgroup: Option<String>,
    pub rdma_core: Option<String>,
    /// Of its network namespace.
    pub interfaces: Vec<String>,
    /// The variables of RDMA libraries whose values are known to be harmless.
    pub environment: BTreeMap<String, String>,
    /// The names of those libraries' other variables.
    pub withheld_variables: Vec<String>,
}

/// An RDMA device, as the failing process sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub name: String,
    pub driver: Option<String>,
    pub model: Option<String>,
    pub firmware: Option<String>,
    /// Its node exists for the process, with a mode that lets the process read and write.
    pub node_usable: Option<bool>,
    /// The tightest `rdma.max` of the process's cgroup and those above it.
    pub cgroup_objects: Option<Limit>,
    pub cgroup_handles: Option<Limit>,
    /// How many PDs, MRs, CQs, QPs and SRQs all processes hold.
    pub resources: BTreeMap<String, u64>,
    pub ports: Vec<Port>,
}

/// One port of a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    pub number: u64,
    pub state: String,
    pub link_layer: String,
    pub rate: String,
    pub gid_slots: u64,
    /// The slots that are in use.
    pub gids: Vec<Gid>,
    /// The counters that are not zero.
    pub counters: BTreeMap<String, u64>,
}

/// One used slot of a port's GID table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gid {
    pub index: u64,
    pub gid: String,
    pub kind: Option<String>,
    pub interface: Option<String>,
}
