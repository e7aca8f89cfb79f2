//! The jobs of a sweep.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::{case::Case, exit::Exit, survey::Errnos};
use crate::{
    error::Result,
    injection::{CodeFacts, InjectorModules},
};

/// The job that measures each verb of these workloads.
#[derive(Serialize, Deserialize)]
pub struct Costs {
    pub workloads: Vec<String>,
}

/// The job that finds the RDMA modules, and these functions of the kernel.
#[derive(Serialize, Deserialize)]
pub struct Locate(pub Vec<String>);

/// Its answer. What the kernel lacks is left out.
#[derive(Serialize, Deserialize)]
pub struct Located {
    pub functions: BTreeMap<String, u64>,
    pub modules: Vec<LoadedModule>,
}

/// A module in the kernel's memory.
#[derive(Serialize, Deserialize)]
pub struct LoadedModule {
    pub name: String,
    pub code: Range<u64>,
    pub sections: BTreeMap<String, u64>,
}

/// The job that lists what one workload allocates and executes.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The workload, with no fault.
    pub control: Case,
    pub rig: Rig,
    /// Absent if this kernel cannot fail functions.
    pub code: Option<CodeFacts>,
}

/// The job that runs one case.
#[derive(Serialize, Deserialize)]
pub struct Try {
    pub case: Case,
    pub rig: Rig,
}

/// What a target's first case sets up. Later ones find it there, and need not send it.
#[derive(Default, Serialize, Deserialize)]
pub struct Rig {
    /// Absent if this kernel cannot fail allocations.
    pub allocator: Option<Allocator>,
    pub kprobes: Option<InjectorModules>,
    /// The places of the error exits to watch.
    pub exits: Vec<String>,
    /// A debug kernel's kmemleak stays on, and scans after each case.
    pub scans_memory: bool,
}

/// How allocations are made to fail.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Allocator {
    /// `fmod_ret` on the kernel's own fault injection.
    Failslab,
    /// The kprobe module, on each allocator.
    Kprobe,
}

/// The faults that a kernel lets a sweep make.
#[derive(Serialize, Deserialize)]
pub struct Abilities {
    /// The error says why this kernel cannot fail allocations.
    pub allocations: Result<Allocator, String>,
    /// The error says why it cannot fail functions.
    pub functions: Result<(InjectorModules, Errnos), String>,
    /// The injector's modules, if the kprobe module is among them. Copies and exits need it.
    pub kprobes: Option<InjectorModules>,
    /// Empty if they cannot be watched.
    pub exits: Vec<Exit>,
}

/// On a real host this is a job, since the kernel's files are there.
#[derive(Serialize, Deserialize)]
pub struct Assess;
