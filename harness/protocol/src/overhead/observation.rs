//! What a benchmark observes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{case::Case, sample::Sample};

/// One line of `overhead.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Observation {
    Sample {
        round: usize,
        /// None for the untraced turn.
        tracer: Option<String>,
        workload: Case,
        sample: Sample,
    },
    Bpf {
        tracer: String,
        workload: Case,
        cost: BpfCost,
    },
    Skipped {
        workload: Case,
        why: String,
    },
    /// Ends a traced turn. Without it, or without its proof, the turn's samples count for nothing.
    Attachment(Attachment),
}

/// One tracer's turn in one round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub round: usize,
    pub tracer: String,
    pub proof: Proof,
    pub footprint: Footprint,
    /// On the host's clock.
    pub start_seconds: f64,
    pub stop_seconds: f64,
}

/// What showed that a tracer was attached, or what showed that it was not.
pub type Proof = std::result::Result<String, String>;

/// The kernel's own account of a tracer's BPF programs, for one operation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BpfCost {
    pub runs: f64,
    /// Includes the kernel's reading of the clock, and leaves out trampolines and traps.
    pub cost: f64,
}

/// What a tracer's own process used. CPU is in the rows' unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Footprint {
    pub startup_cpu: Option<u64>,
    /// While every workload ran once.
    pub running_cpu: Option<u64>,
    pub resident_bytes: Option<u64>,
    pub bpf_map_bytes: Option<u64>,
}
