//! The functions that workloads were seen to execute.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::site::Site;

/// What a campaign learnt of one function that ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Discovery {
    Site(Executed),
    /// It ran, and cannot be made to fail.
    Unsuited {
        site: Site,
        why: String,
    },
}

/// A function that can return an error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Executed {
    pub site: Site,
    /// It fails with NULL, and not with an errno.
    pub null: bool,
    /// Nothing says how it reports failure, or that it can.
    pub is_doubtful: bool,
    pub uses: Vec<Use>,
}

/// How one workload uses a function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Use {
    pub workload: String,
    /// Zero if only opening the device reaches it.
    pub hits_per_pass: u32,
    pub callers: BTreeSet<String>,
}

/// A function that ended by jumping to another, and so is missing from that one's stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TailCall {
    pub caller: String,
    pub callee: String,
}
