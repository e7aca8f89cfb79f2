//! The `bisect` section of `result.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a finding entered a repository's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bisect {
    pub good: String,
    pub bad: String,
    /// Null unless it is known to be one commit.
    pub first_bad: Option<String>,
    /// The commits that it is among, if skipped ones hide it.
    pub candidates: Vec<String>,
    /// The commits, in the order in which they were first tried.
    pub commits: Vec<Commit>,
}

/// One commit that was tried.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Commit {
    pub id: String,
    /// Each was on a fresh guest.
    pub runs: u32,
    /// How many of them showed the finding.
    pub shown: u32,
    /// Why it could not be tried.
    pub skipped: Option<String>,
}
