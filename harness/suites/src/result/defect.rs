//! The `defects` of `result.json`: findings, grouped by the bug behind them.

use rdmalab_protocol::{kernel_log::Kind, sweep::Need};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One bug, and the findings that show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Defect {
    pub kind: Kind,
    pub title: String,
    /// What its smallest fault takes.
    pub needs: Need,
    /// The file that replays its smallest fault, relative to the result folder.
    pub scenario: String,
    /// Indices into the result's `findings`, from 0. The first has the smallest fault.
    pub findings: Vec<usize>,
    /// The reason that a waiver gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waived: Option<String>,
}
