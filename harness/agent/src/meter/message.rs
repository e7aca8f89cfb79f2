//! What the agent and the measuring process say to each other.

use rdmalab_protocol::overhead::{Case, Sample};
use rdmatrace_model::errno::Errno;
use serde::{Deserialize, Serialize};

/// A call that fails on any device, with no injection, and that a tracer must notice.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Canary {
    PdInUse,
    CqBeyondLimit,
}

impl Canary {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::PdInUse => "dealloc_pd",
            Self::CqBeyondLimit => "create_cq",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Measure { case: Case, iterations: u32 },
    Settle,
    Fail(Canary),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Measured(Sample),
    Settled,
    Failed(Errno),
    Unsupported(String),
    Broken(String),
}
