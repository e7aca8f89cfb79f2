//! Where a fault is made.

use std::{fmt, str::FromStr};

use rdmatrace_model::symbol::plain_name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{error::Result, firmware::FIRMWARE};

/// A kernel function: `NAME`, or `NAME@MODULE` where several modules have one of that name. A
/// command to the firmware model is `OPCODE@firmware`.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Site {
    /// The function's name, without a compiler's suffix.
    pub function: String,
    pub module: Option<String>,
}

impl Site {
    /// The site of a fault that comes while data flows.
    pub fn traffic() -> Self {
        Self {
            function: "traffic".into(),
            module: None,
        }
    }

    /// The site of a command to firmware.
    pub fn of_command(name: &str) -> Self {
        Self {
            function: name.trim().to_ascii_uppercase(),
            module: Some(FIRMWARE.into()),
        }
    }

    /// Whether it is a command to a device model, and not a function.
    pub fn is_command(&self) -> bool {
        self.module.as_deref() == Some(FIRMWARE)
    }

    /// A random number of this site's own.
    pub fn seed(&self, seed: u64) -> u64 {
        let stir = |seed: u64, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..);
        self.function.bytes().fold(seed, stir)
    }
}

impl FromStr for Site {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (function, module) = match text.trim().split_once('@') {
            Some((name, module)) if module.trim().eq_ignore_ascii_case(FIRMWARE) => {
                return Ok(Self::of_command(name));
            }
            Some((function, module)) => (function, Some(module.replace('-', "_"))),
            None => (text.trim(), None),
        };
        let function = plain_name(function);
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        if !is_name(function) || !module.as_deref().is_none_or(is_name) {
            return Err(format!("{text:?} is not the name of a kernel function"));
        }
        let function = function.to_owned();
        Ok(Self { function, module })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        self.module.iter().try_for_each(|name| write!(f, "@{name}"))
    }
}

/// Where a site lies, as seen from the driver.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Driver,
    CalledByDriver,
    Core,
    Firmware,
}

crate::text::stored_as_text!(Site);
