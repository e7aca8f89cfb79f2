//! The overhead part of `result.json`.

use rdmalab_protocol::{
    Verdict,
    overhead::{BpfCost, Footprint},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{gate::GateReport, unit::Unit};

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
    /// The operations in a second, or in 10^9 instructions.
    pub operations_per_giga_unit: f64,
    pub bytes_per_giga_unit: f64,
    /// Absent for bandwidth, which does not time single messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency: Option<Percentiles>,
}

/// To three digits. A percentile is absent unless five of the timed calls lie beyond it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Percentiles {
    pub p50: u64,
    pub p90: Option<u64>,
    pub p99: Option<u64>,
    #[serde(default)]
    pub p99_5: Option<u64>,
    pub p99_9: Option<u64>,
    pub p99_99: Option<u64>,
    pub max: u64,
}

impl Percentiles {
    /// The names of those that [`Self::listed`] gives.
    pub const NAMES: [&str; 6] = ["p50", "p90", "p99", "p99.5", "p99.9", "p99.99"];

    /// Leaves out the percentiles that so few calls cannot show.
    pub fn supported_by(self, calls: u64) -> Self {
        let kept = |value: Option<u64>, one_in: u64| value.filter(|_| calls >= 5 * one_in);
        Self {
            p90: kept(self.p90, 10),
            p99: kept(self.p99, 100),
            p99_5: kept(self.p99_5, 200),
            p99_9: kept(self.p99_9, 1000),
            p99_99: kept(self.p99_99, 10_000),
            ..self
        }
    }

    /// The percentiles, in ascending order.
    pub fn listed(self) -> [Option<u64>; 6] {
        [
            Some(self.p50),
            self.p90,
            self.p99,
            self.p99_5,
            self.p99_9,
            self.p99_99,
        ]
    }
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
    /// perftest's cost of one operation, if it gave one.
    pub perftest: Option<f64>,
    pub verdict: Verdict,
    pub note: String,
}

/// Throughput against threads, on the wall clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Scaling {
    pub cpus: u32,
    /// Each CPU was an emulator's thread, so only the ratios say anything.
    pub emulated: bool,
    pub rows: Vec<ScalingRow>,
}

/// One workload on so many threads, under one tracer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScalingRow {
    /// The workload's name, without its number of threads.
    pub workload: String,
    pub tracer: String,
    pub threads: u32,
    /// The rate of all threads together, as the median over rounds.
    pub untraced_per_second: f64,
    pub traced_per_second: f64,
    /// The traced speed-up over one thread, as a share of the untraced one. Absent for one thread.
    pub speedup_kept: Option<f64>,
    /// A 95% confidence interval for `speedup_kept`.
    pub ci95: Option<[f64; 2]>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scaling: Option<Scaling>,
    /// Why the overhead figures cannot be trusted, if they cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead_warning: Option<String>,
}
