//! What the agent and a sweep's workload say to each other.

use std::io::{self, Write};

use rdmalab_protocol::{sweep::Pass, workload::Port};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Fork(Port),
    Run(String, Traffic),
    /// Ends a traffic workload.
    Stop,
    Exit,
}

/// How long a traffic workload writes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Traffic {
    /// The same number of writes in every pass, so that a function's nth call is the same call.
    Counted,
    UntilStopped,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Forked(u32),
    /// A traffic workload has requests in flight.
    Flowing,
    Ran(Pass),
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
