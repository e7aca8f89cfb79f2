//! The kinds of fault. A new one is a variant and a row here, and an arm in its injector.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a fault does.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// A sweep's control, which has no fault.
    #[default]
    None,
    /// One request for memory fails.
    Allocation,
    /// A request for memory fails, and so does every later one.
    Allocations,
    /// The process gets SIGKILL at a request for memory.
    Kill,
    /// The process gets SIGKILL while data flows.
    KillUnderTraffic,
    /// The device is removed while data flows.
    RemoveDevice,
    /// The device's address is removed while data flows.
    RemoveAddress,
    /// The device gets another name while data flows.
    RenameDevice,
    /// A function returns a value without running.
    Function,
    /// A device model fails a command.
    Firmware,
    /// One copy to or from user space fails.
    Copy,
    /// A verb's request reaches the kernel with a wrong value.
    Argument,
    /// The device's interface goes down while data flows.
    LinkDown,
    /// The interface gets a smaller MTU while data flows.
    ChangeMtu,
    /// The interface gets another MAC address while data flows.
    ChangeMac,
    /// The interface is deleted while data flows.
    RemoveLink,
    /// The driver is unloaded while data flows, or as soon as it allows that.
    UnloadDriver,
    /// A device model crashes while data flows, and the driver resets it.
    ResetDevice,
    /// A sweep's generated sequence of calls, with no injected fault.
    Sequence,
    /// A sweep's generated race, with no injected fault.
    Race,
}

/// The part of the agent that makes a fault. Each is a module of the agent's `faults`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InjectedBy {
    Functions,
    Firmware,
    /// Its site is the function that asks for memory, or that copies.
    Memory,
    /// Its site is a verb.
    Arguments,
    /// Its site is `traffic`, and it fires once.
    Traffic,
}

/// The kinds that users ask for by a word: each with that word, its injector, and what happens.
const NAMED: &[(FaultKind, &str, InjectedBy, &str)] = {
    use FaultKind::*;
    use InjectedBy::{Arguments, Memory, Traffic};
    &[
        (Allocation, "allocation", Memory, "an allocation fails"),
        (Allocations, "allocations", Memory, "memory runs out"),
        (Copy, "copy", Memory, "a copy fails"),
        (Kill, "kill", Memory, "killed"),
        (Argument, "argument", Arguments, "an argument is wrong"),
        (KillUnderTraffic, "kill", Traffic, "killed"),
        (
            RemoveDevice,
            "remove_device",
            Traffic,
            "the device is removed",
        ),
        (
            RemoveAddress,
            "remove_address",
            Traffic,
            "the address is removed",
        ),
        (
            RenameDevice,
            "rename_device",
            Traffic,
            "the device is renamed",
        ),
        (ResetDevice, "reset_device", Traffic, "the device is reset"),
        (LinkDown, "link_down", Traffic, "the link goes down"),
        (ChangeMtu, "change_mtu", Traffic, "the MTU shrinks"),
        (ChangeMac, "change_mac", Traffic, "the MAC address changes"),
        (RemoveLink, "remove_link", Traffic, "the link is deleted"),
        (
            UnloadDriver,
            "unload_driver",
            Traffic,
            "the driver is unloaded",
        ),
    ]
};

impl FaultKind {
    /// The faults that a sweep makes while data flows.
    pub const SWEPT_UNDER_TRAFFIC: [Self; 3] = [
        Self::KillUnderTraffic,
        Self::RemoveDevice,
        Self::RemoveAddress,
    ];

    /// The further ones that its kind `lifecycle` makes.
    pub const OF_LIFECYCLE: [Self; 7] = [
        Self::RenameDevice,
        Self::ResetDevice,
        Self::LinkDown,
        Self::ChangeMtu,
        Self::ChangeMac,
        Self::RemoveLink,
        Self::UnloadDriver,
    ];
    /// The kinds of a sweep's generated cases.
    pub const GENERATED: [Self; 2] = [Self::Sequence, Self::Race];

    fn row(self) -> Option<&'static (Self, &'static str, InjectedBy, &'static str)> {
        NAMED.iter().find(|row| row.0 == self)
    }

    /// Each kind that has a word, with that word.
    pub fn named() -> impl Iterator<Item = (Self, &'static str)> {
        NAMED.iter().map(|row| (row.0, row.1))
    }

    /// The word that asks for it. A function's and a command's fault have a value in its place.
    pub fn word(self) -> &'static str {
        self.row().map_or("", |row| row.1)
    }

    /// What happens, in a few words.
    pub fn describe(self) -> &'static str {
        self.row().map_or("", |row| row.3)
    }

    /// The part of the agent that makes it.
    pub fn injected_by(self) -> InjectedBy {
        match self.row() {
            Some(row) => row.2,
            None if self == Self::Firmware => InjectedBy::Firmware,
            None => InjectedBy::Functions,
        }
    }

    /// Whether it comes at a call out of the RDMA modules, for memory or for a copy.
    pub fn has_callee(self) -> bool {
        self.injected_by() == InjectedBy::Memory
    }

    /// Whether it comes while data flows, and at no place in the code.
    pub fn is_under_traffic(self) -> bool {
        self.injected_by() == InjectedBy::Traffic
    }

    /// Whether the workload gets SIGKILL.
    pub fn kills(self) -> bool {
        matches!(self, Self::Kill | Self::KillUnderTraffic)
    }

    /// Why it may not be made on a target whose agent did or did not make the device and its link.
    pub fn refusal(self, owns_device: bool, owns_link: bool) -> Option<&'static str> {
        match self {
            Self::RemoveDevice | Self::RenameDevice if !owns_device => {
                Some("rdmalab removes or renames only a device that it has made")
            }
            Self::RemoveAddress if !owns_link => {
                Some("rdmalab removes only an address that it has added")
            }
            Self::LinkDown
            | Self::ChangeMtu
            | Self::ChangeMac
            | Self::RemoveLink
            | Self::UnloadDriver
                if !owns_link =>
            {
                Some(
                    "rdmalab changes only an interface that it has made, and unloads only its driver",
                )
            }
            _ => None,
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
