//! The ways to make a function return early, and which of them suits a site.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a site is made to return early.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Mechanism {
    /// `bpf_override_return`, from a kprobe.
    Override,
    FmodRet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ByMechanism<T> {
    pub r#override: T,
    pub fmod_ret: T,
    pub natural: T,
}
