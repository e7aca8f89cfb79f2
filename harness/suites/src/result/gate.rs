//! The `gate` section of `result.json`.

use rdmalab_protocol::Verdict;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::unit::Unit;

/// A gate's verdict, and what it rests on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateReport {
    pub verdict: Verdict,
    /// The baseline's command, or the budget file.
    pub against: String,
    /// Whether `against` is a budget file.
    #[serde(default)]
    pub has_budget: bool,
    pub candidate: String,
    /// A share of an operation's whole cost under the baseline.
    pub threshold: f64,
    pub unit: Unit,
    pub rounds: usize,
    pub canary: Verdict,
    pub canary_evidence: String,
    pub rows: Vec<GateRow>,
    /// The checks of the tracer as a whole.
    #[serde(default)]
    pub tracer: Vec<GateCheck>,
    /// The checks of accuracy, unless the baseline or the budget sets no level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<GateAccuracy>,
    /// What this gate did not judge, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_judged: Vec<String>,
}

/// A gate's verdict on one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateRow {
    pub workload: String,
    /// The worst of its checks'.
    pub verdict: Verdict,
    /// The change of the median, unless too few rounds were measured.
    pub change: Option<Change>,
    #[serde(default)]
    pub checks: Vec<GateCheck>,
    /// The programs and probes that got costlier, the largest rise of each kind first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookChange>,
}

/// How much costlier one workload is under the candidate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Under the baseline tracer, or untraced plus the budget.
    pub baseline_p50: f64,
    pub candidate_p50: f64,
    /// What the candidate adds, as a share of the baseline.
    pub share: f64,
    /// The interval of `share` that the verdict rests on.
    pub interval: [f64; 2],
}

/// Something that a gate judges. The first seven are for one operation of a workload.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// Estimated as the mean of the middle half of the calls.
    Median,
    /// The inverse of the throughput.
    Mean,
    /// The 99.5th percentile.
    Tail,
    /// What the tracer adds to the median.
    OwnCost,
    /// The time in the tracer's BPF programs.
    Bpf,
    /// The CPU time of the tracer's processes, beyond what they use while idle.
    LoadCpu,
    /// The firmware commands that the tracer adds, beyond those that it sends while idle.
    LoadFirmware,
    /// The CPU time of a first start, until the tracer is ready.
    StartCpu,
    /// The CPU time in each idle second.
    IdleCpu,
    /// The bytes of the tracer's processes and BPF maps.
    Memory,
    /// The most bytes that its processes have had resident.
    PeakMemory,
    /// The firmware commands of a first start.
    StartFirmware,
    /// The firmware commands in each idle second.
    IdleFirmware,
}

/// The verdict on one measure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateCheck {
    pub measure: Measure,
    pub verdict: Verdict,
    pub baseline: f64,
    pub candidate: f64,
    /// How far `candidate` may exceed `baseline`.
    pub allowed: f64,
    /// The interval of the excess over the limit, unless the verdict needed none.
    pub interval: Option<[f64; 2]>,
}

impl GateCheck {
    /// The rise over the baseline, as a multiple of what is allowed.
    pub fn severity(&self) -> f64 {
        (self.candidate - self.baseline) / self.allowed
    }
}

/// A part of the tracer that costs a workload more than it did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HookChange {
    pub kind: HookKind,
    pub name: String,
    pub baseline: f64,
    pub candidate: f64,
}

/// What a [`HookChange`] names and counts, for one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookKind {
    /// A BPF program, and the time in it.
    Program,
    /// A kernel function, and the hits of the kprobes in it.
    Kprobes,
}

/// What a tracer gets right for every failure of one scenario.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Ability {
    Failure,
    Origin,
    Cause,
}

/// Whether the candidate still says all that the baseline did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateAccuracy {
    pub verdict: Verdict,
    pub abilities: Vec<AbilityCheck>,
}

/// The scenarios in which the baseline has one ability.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AbilityCheck {
    pub ability: Ability,
    pub scenarios: usize,
    /// The scenarios in which the candidate lacks the ability.
    pub lost: Vec<String>,
    /// Those in which nothing failed under the candidate, so that it had nothing to report.
    pub untried: Vec<String>,
}
