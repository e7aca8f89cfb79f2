//! The overhead part of `result.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Instructions,
    Nanoseconds,
}

/// One workload under one tracer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Row {
    pub workload: String,
    pub tracer: String,
    pub unit: Unit,
    /// The median cost of one operation.
    pub baseline_p50: f64,
    pub traced_p50: f64,
    /// Traced over baseline.
    pub ratio: f64,
    /// A 95% confidence interval for `ratio`.
    pub ci95: [f64; 2],
}

/// Further top-level keys of `result.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Details {}
