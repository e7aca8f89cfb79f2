//! The unit of the costs in `result.json`.

use std::fmt;

use rdmalab_protocol::Clock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a cost is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Instructions,
    Nanoseconds,
}

impl From<Clock> for Unit {
    fn from(clock: Clock) -> Self {
        match clock {
            Clock::Instructions => Self::Instructions,
            Clock::Wall => Self::Nanoseconds,
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Instructions => "instructions",
            Self::Nanoseconds => "nanoseconds",
        })
    }
}
