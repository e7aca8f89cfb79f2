//! What the agent and a sweep's workload say to each other.

use std::io::{self, Write};

use rdmalab_protocol::{sweep::Pass, workload::Port};
use rdmalab_verbs::tamper::{Aim, Record};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Fork(Port),
    Run(String, Manner),
    /// Ends a traffic workload.
    Stop,
    Exit,
}

/// How one pass runs.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manner {
    pub traffic: Traffic,
    pub retries: bool,
    /// Its requests are listed, and the one that `aim` names is altered.
    pub intercepts: bool,
    pub aim: Option<Aim>,
}

/// How long a traffic workload writes.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Traffic {
    /// The same number of writes in every pass, so that a function's nth call is the same call.
    #[default]
    Counted,
    UntilStopped,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Forked(u32),
    /// A traffic workload has requests in flight.
    Flowing,
    Ran(Pass, Box<Record>),
    /// What the process has pinned as it is about to exit, in KiB.
    Pinned(i64),
    /// With the signal that ended it.
    Ended(Option<i32>),
}

pub(crate) fn reply(reply: &Reply) {
    let text = serde_json::to_string(reply).expect("a reply is plain data");
    // A killed child may have left half a line.
    if io::stdout()
        .write_all(format!("\n{text}\n").as_bytes())
        .is_err()
    {
        std::process::exit(1);
    }
}
