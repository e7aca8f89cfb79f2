//! The kinds of case that `--kind` chooses among.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::words::did_you_mean;

/// The kinds that put one fault into a built-in workload, on a driver that is ready.
const SINGLE_FAULTS: [&str; 10] = [
    "allocation",
    "allocations",
    "copy",
    "argument",
    "kill",
    "kill_under_traffic",
    "remove_device",
    "remove_address",
    "firmware",
    "function",
];
/// The kind of the cases in which the device, its driver or its interface comes, goes or changes.
pub const LIFECYCLE: &str = "lifecycle";
const LAB_ONLY: [&str; 3] = [LIFECYCLE, "sequence", "race"];

/// The kinds that a sweep tries. A file that names none had every kind of single fault, and no other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Kinds(BTreeSet<String>);

impl Default for Kinds {
    fn default() -> Self {
        SINGLE_FAULTS.into_iter().collect()
    }
}

impl<T: Into<String>> FromIterator<T> for Kinds {
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        Self(names.into_iter().map(Into::into).collect())
    }
}

impl Kinds {
    /// Every kind.
    pub fn all() -> Self {
        SINGLE_FAULTS.into_iter().chain(LAB_ONLY).collect()
    }

    /// Reads the name of one kind.
    pub fn parse(name: &str) -> Result<String, String> {
        let (all, name) = (
            Self::all(),
            name.trim().to_ascii_lowercase().replace('-', "_"),
        );
        match all.has(&name) {
            true => Ok(name),
            false => Err(format!(
                "unknown kind `{name}` (there are {}){}",
                Vec::from_iter(all.names()).join(", "),
                did_you_mean(&name, all.names())
            )),
        }
    }

    /// Each kind's name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Whether this kind is tried.
    pub fn has(&self, name: impl ToString) -> bool {
        self.0.contains(&name.to_string())
    }

    /// Whether any kind of single fault is tried.
    pub fn has_single_faults(&self) -> bool {
        SINGLE_FAULTS.iter().any(|name| self.has(name))
    }

    /// The first kind that needs a guest of the lab, if there is one.
    pub fn lab_only(&self) -> Option<&'static str> {
        LAB_ONLY.into_iter().find(|name| self.has(name))
    }
}
