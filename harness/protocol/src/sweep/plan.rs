//! The cases that a sweep means to try.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::case::Case;

/// A case, and where its fault is aimed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Planned {
    pub case: Case,
    /// The verb that the fault is aimed at.
    pub verb: Option<String>,
    /// The site and its callers, as far as they are known beforehand.
    pub chain: Vec<String>,
}

impl From<Case> for Planned {
    fn from(case: Case) -> Self {
        Self {
            verb: None,
            chain: case.function().map(String::from).into_iter().collect(),
            case,
        }
    }
}

/// A sweep's cases, and what it leaves out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The controls come first, and the cases that are not real come last.
    pub cases: Vec<Planned>,
    /// By the name of a case that skips a function: real faults that make the function fail. They are
    /// tried only if that case shows something.
    #[serde(default)]
    pub reserve: BTreeMap<String, Vec<Planned>>,
    /// The driver's functions that can fail, and that no workload's process executes.
    pub unreachable: Vec<String>,
    pub skipped: Vec<String>,
    /// Workloads that need something that the device lacks.
    pub inapplicable: Vec<String>,
}
