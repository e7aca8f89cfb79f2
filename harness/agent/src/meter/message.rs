//! What the agent and the measuring process say to each other.

use rdmalab_protocol::{
    Clock,
    overhead::{Case, Sample},
    workload::Port,
};
use rdmatrace_model::errno::Errno;
use serde::{Deserialize, Serialize};

/// What the measuring process is told at its start.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MeterSetup {
    pub port: Port,
    pub clock: Clock,
    /// The firmware model's process.
    pub model: Option<u32>,
    pub is_software: bool,
}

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
pub(crate) enum MeterOrder {
    /// The first order.
    Open(MeterSetup),
    Prepare {
        case: Case,
        iterations: u32,
    },
    Measure {
        case: Case,
        iterations: u32,
    },
    Settle,
    Fail(Canary),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum MeterReply {
    Measured(Sample),
    Done,
    Failed(Errno),
    Unsupported(String),
    Broken(String),
}
