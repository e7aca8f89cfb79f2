//! The overhead part of `result.json`.

use std::fmt;

use rdmalab_protocol::{
    Clock, Verdict,
    overhead::{BpfCost, Footprint},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a cost is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Instructions,
    Nanoseconds,
}

impl From<Clock> for Unit {
    fn from(clock: Clock) -> Self {
        match clock {
            Clock::Instructions => Self::Instructions,
            Clock::Wall => Self::Nanoseconds,
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Instructions => "instructions",
            Self::Nanoseconds => "nanoseconds",
        })
    }
}

/// One workload under one tracer. Costs are for one operation, in `unit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Row {
    pub workload: String,
    pub tracer: String,
    pub unit: Unit,
    /// The median over rounds of each round's median.
    pub baseline_p50: f64,
    pub traced_p50: f64,
    /// Traced over baseline: the trimmed mean over paired rounds.
    pub ratio: f64,
    /// A 95% confidence interval for `ratio`.
    pub ci95: [f64; 2],
    /// Traced less baseline: the trimmed mean over paired rounds.
    pub added: f64,
    pub rounds: usize,
    pub baseline: Distribution,
    pub traced: Distribution,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bpf: Option<BpfCost>,
}

/// All rounds together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Distribution {
    pub operations: u64,
    /// For each second, or for each 10^9 instructions.
    pub operations_per_giga_unit: f64,
    pub bytes_per_giga_unit: f64,
    /// Absent for bandwidth, which does not time single messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Percentiles>,
}

/// To three digits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Percentiles {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
    pub p99_99: u64,
    pub max: u64,
}

/// One tracer, in its first round, or in the round in which it was not attached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TracerRow {
    pub tracer: String,
    /// A tracer that was not shown to be attached has no rows.
    pub attached: bool,
    pub evidence: String,
    #[serde(flatten)]
    pub footprint: Footprint,
    /// Wall time on the host, which includes the cost of emulation.
    pub start_seconds: f64,
    pub stop_seconds: f64,
}

/// A workload that the device lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SkippedWorkload {
    pub workload: String,
    pub why: String,
}

/// Our untraced cost of one operation, against perftest's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CrossCheck {
    pub workload: String,
    pub unit: Unit,
    pub ours: f64,
    /// Absent if perftest gave no figure.
    pub perftest: Option<f64>,
    pub verdict: Verdict,
    pub note: String,
}

/// A gate's verdict, and what it rests on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateReport {
    pub verdict: Verdict,
    /// The baseline's command, or the budget file.
    pub against: String,
    pub candidate: String,
    /// A share of an operation's whole cost under the baseline.
    pub threshold: f64,
    pub unit: Unit,
    pub rounds: usize,
    pub canary: Verdict,
    pub canary_evidence: String,
    pub rows: Vec<GateRow>,
}

/// A gate's verdict on one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateRow {
    pub workload: String,
    pub verdict: Verdict,
    /// Absent if too few rounds were measured.
    pub change: Option<Change>,
}

/// How much costlier one workload is under the candidate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Under the baseline tracer, or untraced plus the budget.
    pub baseline_p50: f64,
    pub candidate_p50: f64,
    /// What the candidate adds, as a share of the baseline.
    pub share: f64,
    /// Holds together with every other row's and every earlier look's, with 95% confidence.
    pub interval: [f64; 2],
}

/// Further top-level keys of `result.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Details {
    /// Each round had a boot of its own. Otherwise the intervals leave out what varies between boots.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rounds_rebooted: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tracers: Vec<TracerRow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped_workloads: Vec<SkippedWorkload>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub perftest: Vec<CrossCheck>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<GateReport>,
    /// Why the overhead figures cannot be trusted, if they cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead_warning: Option<String>,
}
