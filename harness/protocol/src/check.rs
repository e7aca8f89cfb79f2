//! One check of `rdmalab doctor`.

use serde::{Deserialize, Serialize};

use crate::error::Result;

/// Whether one capability works, and what mends it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    /// Null if it was not tried.
    pub works: Option<bool>,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Check {
    /// A check that was tried.
    pub fn new(name: &str, outcome: Result<impl ToString, impl ToString>, remedy: &str) -> Self {
        Self {
            name: name.into(),
            works: Some(outcome.is_ok()),
            remedy: (outcome.is_err() && !remedy.is_empty()).then(|| remedy.into()),
            detail: outcome.map_or_else(|why| why.to_string(), |what| what.to_string()),
        }
    }

    /// A check that could not be tried.
    pub fn untried(name: &str, why: &str) -> Self {
        Self {
            name: name.into(),
            works: None,
            detail: why.into(),
            remedy: None,
        }
    }
}
