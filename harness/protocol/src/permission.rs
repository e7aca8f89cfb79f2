//! What the user has allowed on a real host.

use serde::{Deserialize, Serialize};

use crate::{bad_input, error::Result};

/// What the user has allowed on this target. In the lab that is everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Permission {
    #[default]
    Observe,
    Change,
    Wedge,
}

impl Permission {
    /// `doing` completes "… needs".
    pub fn covers(self, needed: Self, doing: &str) -> Result<()> {
        match needed {
            _ if self >= needed => Ok(()),
            Self::Wedge => bad_input!(
                "{doing} can leave a kernel stuck until it reboots: on a real host that needs \
                 --allow-changes and --allow-wedging; --dry-run shows the plan"
            ),
            _ => bad_input!(
                "on a real host, {doing} needs --allow-changes; --dry-run shows the plan"
            ),
        }
    }
}
