//! The `comparison` section of `result.json`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    sweep::{Finding, Reached},
    unit::Unit,
};

/// The `comparison` section of `result.json`. What is new or changed is in `findings`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub old: ReleaseFigures,
    pub new: ReleaseFigures,
    /// How many faults both sweeps made.
    pub compared: usize,
    /// How many findings both have.
    pub unchanged: usize,
    pub fixed: Vec<Finding>,
    /// Old findings whose fault the new sweep did not make.
    pub untried: Vec<Finding>,
    pub unit: Unit,
    pub costs: BTreeMap<String, Cost>,
    /// Why finding no regression would prove nothing.
    pub doubts: Vec<String>,
    /// The functions whose error exits differ, with the old counts and the new. Each is those that
    /// were reached, and all.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub exits: BTreeMap<String, [Reached; 2]>,
}

/// One sweep's kernel and coverage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseFigures {
    pub kernel: String,
    pub build: String,
    /// Sites.
    pub found: usize,
    pub fired: usize,
    pub absorbed: usize,
    pub unreachable: usize,
    pub findings: usize,
    /// The error exits that were reached, and all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exits: Option<Reached>,
}

/// One verb's cost in both sweeps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub old: u64,
    pub new: u64,
}

impl Cost {
    /// The growth, as a share of the old cost.
    pub fn change(self) -> f64 {
        self.new as f64 / self.old.max(1) as f64 - 1.0
    }
}
