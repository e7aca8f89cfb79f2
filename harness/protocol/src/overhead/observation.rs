//! What a benchmark observes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{case::Case, sample::Sample};

/// One line of `overhead.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Observation {
    Sample {
        round: usize,
        /// The tracer's name, or none for the untraced turn.
        tracer: Option<String>,
        workload: Case,
        sample: Sample,
        /// What the tracer used during each of the equal parts of the sample.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        usage: Vec<Usage>,
    },
    /// From a run of the workload that is not timed.
    Bpf {
        #[serde(default)]
        round: usize,
        tracer: String,
        workload: Case,
        /// None if the tracer has no BPF program.
        cost: Option<BpfCost>,
        #[serde(default)]
        hooks: Hooks,
    },
    /// An observation of a scenario that ran to show what the tracer can report.
    Trial {
        tracer: String,
        seen: Box<crate::observation::Observation>,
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
    /// How long the tracer took to start, on the host's clock.
    pub start_seconds: f64,
    pub stop_seconds: f64,
}

impl Attachment {
    /// A turn of which nothing is known yet.
    pub fn unstarted(round: usize, tracer: &str) -> Self {
        Self {
            round,
            tracer: tracer.into(),
            proof: Err("it did not start".into()),
            footprint: Footprint::default(),
            start_seconds: 0.0,
            stop_seconds: 0.0,
        }
    }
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

/// Where a tracer's cost for one operation is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// The time in each BPF program, by its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub programs: BTreeMap<String, f64>,
    /// The hits of the kprobes that tracefs lists, by the function that they are in.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kprobes: BTreeMap<String, f64>,
}

/// What was used outside a workload's calls during a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// The length of the stretch, on the target's clock.
    pub nanoseconds: u64,
    /// The CPU time of all the tracer's processes, in the rows' unit.
    pub cpu: u64,
    /// The commands that any process sent. Only the firmware model counts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware_commands: Option<u64>,
}

/// What all of a tracer's processes used. CPU is in the rows' unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Footprint {
    pub startup_cpu: Option<u64>,
    /// The CPU time that it used while every workload ran once.
    pub running_cpu: Option<u64>,
    /// The sum of the processes' resident sets.
    pub resident_bytes: Option<u64>,
    pub bpf_map_bytes: Option<u64>,
    /// The two together. A map that is mapped into a process counts once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// The sum of each process's largest resident set so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_resident_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub startup_firmware_commands: Option<u64>,
    /// What it used while no workload ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle: Option<Usage>,
    /// In the median second of that time, which leaves out work that comes rarely.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usual_idle_cpu: Option<u64>,
}

impl Usage {
    /// What becomes of an amount in one second.
    pub fn per_second(&self, amount: u64) -> f64 {
        amount as f64 * 1e9 / self.nanoseconds.max(1) as f64
    }
}
