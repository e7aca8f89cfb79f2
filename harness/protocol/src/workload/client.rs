//! Other people's programs that the lab knows how to run as a job of two ranks.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::words::did_you_mean;

const NAMES: [&str; 7] = [
    "perftest",
    "libfabric",
    "ucx-debian",
    "ucx",
    "openmpi",
    "nccl",
    "nvme",
];

/// One of them, by its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Client(String);

impl Client {
    /// Every client's name.
    pub fn names() -> [&'static str; NAMES.len()] {
        NAMES
    }

    /// Whether both its ends are in the kernel.
    pub fn is_in_kernel(&self) -> bool {
        self.0 == "nvme"
    }
}

impl FromStr for Client {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match NAMES.contains(&name) {
            true => Ok(Self(name.into())),
            false => Err(format!(
                "`{}` is not a client ({}){}",
                name.escape_debug(),
                NAMES.join(", "),
                did_you_mean(name, NAMES)
            )),
        }
    }
}

impl TryFrom<String> for Client {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
