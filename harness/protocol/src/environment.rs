//! What a target is asked to be, and what it turned out to be.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{firmware::LinkLayer, mechanism::Mechanism, provider::Provider};

/// What a target's times are counted in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    #[default]
    Wall,
    /// One guest nanosecond is one instruction, whatever the host is doing.
    Instructions,
}

/// What runs a target's instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Accelerator {
    Kvm,
    /// QEMU's emulator, under which wall time says little about cost.
    Tcg,
    /// A physical machine, or another hypervisor.
    None,
}

/// The guest that a command asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    pub cpus: u32,
    pub memory_mib: u32,
    pub clock: Clock,
    /// The allocator poisons what is freed, and checks each free.
    pub checks_memory: bool,
    /// Emulated CPUs run at the same time, each on a thread of the host, and not in turn.
    pub is_parallel: bool,
    /// The guest has copies of the few files that built-in workloads need, in place of the host's
    /// own. It can then be saved once it is ready, and restored far faster than it boots.
    pub is_restorable: bool,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            cpus: 2,
            memory_mib: 1024,
            clock: Clock::Wall,
            checks_memory: false,
            is_parallel: false,
            is_restorable: false,
        }
    }
}

impl Machine {
    /// One CPU, since the instruction clock would count every CPU's work as one.
    pub fn instructions() -> Self {
        Self {
            cpus: 1,
            clock: Clock::Instructions,
            ..Self::default()
        }
    }
}

/// Where a result was measured.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Environment {
    /// The kernel's release.
    pub kernel: String,
    /// A digest of the kernel's options, in the lab.
    pub kernel_config: String,
    pub provider: Provider,
    pub device: String,
    pub clock: Clock,
    pub accelerator: Accelerator,
    pub arch: String,
    pub cpus: u32,
    pub memory_mib: u32,
    pub rdma_core: Option<String>,
    /// QEMU's version, in the lab.
    pub qemu: String,
    /// The target, as `--target` names it.
    #[serde(default)]
    pub target: String,
    #[serde(flatten)]
    pub hardware: Hardware,
}

impl Environment {
    /// What whoever reads a result from here must know.
    pub fn caveat(&self) -> Option<String> {
        let caveat = || {
            format!(
                "This result is from a model of {}'s firmware, and not from a NIC.",
                self.provider
            )
        };
        self.hardware.device_model.then(caveat)
    }
}

/// The host and the adapter that a result came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Hardware {
    pub host: String,
    /// Tells this kernel and its RDMA modules from any with other contents.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub build: String,
    /// Of rdmalab's workloads and its choice of faults. It is 0 where it is not known.
    #[serde(skip_serializing_if = "is_unknown")]
    pub workloads_version: u32,
    /// The module that provides the device's verbs.
    pub driver: String,
    pub driver_version: Option<String>,
    pub firmware: Option<String>,
    pub port: u8,
    pub gid_index: u8,
    pub cpu: Option<String>,
    /// The CPUs that the workloads could run on.
    pub allowed_cpus: Option<String>,
    pub governor: Option<String>,
    /// The kernel's first choice for making a function fail, if the command made one fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mechanism: Option<Mechanism>,
    /// What `--kernel-arg` added to the kernel's command line. On a real host, those of its
    /// arguments that bear on RDMA or on the cost of a hook.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kernel_args: Vec<String>,
    /// The device is one of the lab's models, and not a NIC.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub device_model: bool,
    /// The port's, unless the device is in software.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_layer: Option<LinkLayer>,
    /// The commands that the model lacks, and refused while the driver started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown_commands: Vec<String>,
}

fn is_unknown(version: &u32) -> bool {
    *version == 0
}
