//! The places where a driver's functions leave the healthy path.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The first instruction of an error path in a driver's control path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    pub function: String,
    /// The exit as `MODULE:SYMBOL+OFFSET`, which holds for one build only.
    pub place: String,
    /// As `FILE:LINE`, if the module has debug information.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
}

/// A place's module, symbol and offset.
pub fn split_place(place: &str) -> Option<(&str, &str, u64)> {
    let (module, rest) = place.split_once(':')?;
    let (symbol, offset) = rest.split_once('+').unwrap_or((rest, "0"));
    Some((module, symbol, offset.parse().ok()?))
}
