//! What an audit sees of the driver.

use serde::{Deserialize, Serialize};

/// Kernel memory that outlived both the process and the device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unfreed {
    pub time_ns: u64,
    pub bytes: u64,
    /// Where it was allocated, as the kernel prints a stack.
    pub stack: Vec<String>,
}

impl Unfreed {
    /// Whether it belongs to the network stack, a DMA pool or the slab allocator, which keep it as they see fit.
    pub fn is_cache(&self) -> bool {
        const KEEPERS: [&str; 5] = [
            "__neigh_create+",
            "dst_alloc+",
            "dma_pool_alloc+",
            "__pcs_replace_",
            "_sheaf+",
        ];
        self.stack
            .iter()
            .any(|line| KEEPERS.iter().any(|name| line.contains(name)))
    }
}

/// A function of the driver that left out its last step after a fault, in a verb that succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlyEnd {
    pub verb: String,
    pub function: String,
    /// The stack of that step in a call with no fault.
    pub omitted: Vec<String>,
}

/// The state of the driver after a trial, against its state before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverAudit {
    /// The counts that did not return to their baseline, and by how much.
    pub kept: Vec<(String, i64)>,
    pub unfreed: Vec<Unfreed>,
    /// What the process still had charged to its memlock limit as it exited.
    pub pinned_kib: i64,
    pub kernel_log: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub early_end: Option<EarlyEnd>,
    /// The commands that the device model lacks, and refused.
    pub unknown_commands: Vec<String>,
    /// The places of the error exits that ran for the first time on this target.
    pub exits: Vec<String>,
}
