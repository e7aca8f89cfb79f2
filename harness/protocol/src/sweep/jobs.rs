//! The jobs of a sweep.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::{exit::Exit, survey::Errnos};
use crate::{
    error::Result,
    injection::{Allocator, CodeFacts, InjectorModules},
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

/// What an audit or a survey needs on a target. It is set up once, and lasts as long as the target.
#[derive(Serialize, Deserialize)]
pub struct DriverProbes {
    /// How allocations are made to fail, if this kernel allows that.
    pub allocator: Option<Allocator>,
    /// The injector's modules, if the kprobe module is among them.
    pub kprobes: Option<InjectorModules>,
    /// What a survey needs to list the functions that can fail.
    pub code: Option<CodeFacts>,
    /// The places of the error exits to watch.
    pub exits: Vec<String>,
    /// A debug kernel's kmemleak stays on, and scans after each trial.
    pub scans_memory: bool,
    /// The module that lists and holds the driver's calls, for a guest that runs scripts.
    pub calls_module: Option<Vec<u8>>,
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
    /// The driver's error exits, or none if they cannot be watched.
    pub exits: Vec<Exit>,
}

/// On a real host this is a job, since the kernel's files are there.
#[derive(Serialize, Deserialize)]
pub struct Assess;
