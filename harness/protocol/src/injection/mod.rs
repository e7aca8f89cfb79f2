//! What the injector needs to know of one kernel.

use serde::{Deserialize, Serialize};

use crate::{error::Result, mechanism::Mechanism};

mod code;
mod fails;

pub use self::{code::CodeFacts, fails::FailureStyle};

/// The injector's modules, built for one kernel.
#[derive(Clone, Serialize, Deserialize)]
pub struct InjectorModules {
    pub list_module: Option<Vec<u8>>,
    pub kprobe_module: Option<Vec<u8>>,
    /// The first choice comes first. There is at least one.
    pub mechanisms: Vec<Mechanism>,
    /// What the RDMA modules' machine code says.
    pub code: CodeFacts,
    /// How this kernel's allocations are made to fail, or why they cannot be.
    pub allocator: Result<Allocator, String>,
}

/// Why a fault cannot be armed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// The kernel has no such function, as when this build inlined it.
    pub absent: bool,
    pub why: String,
}

/// How allocations are made to fail.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Allocator {
    /// `fmod_ret` on the kernel's own fault injection.
    Failslab,
    /// The kprobe module, on each allocator.
    Kprobe,
}
