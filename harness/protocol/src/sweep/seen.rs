//! What the agent saw during one case.

use rdmatrace_model::errno::Errno;
use serde::{Deserialize, Serialize};

/// One call into the verbs libraries. Times are CLOCK_MONOTONIC.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub verb: String,
    pub failed: bool,
    pub errno: Option<Errno>,
    pub start_ns: u64,
    pub end_ns: u64,
    /// Without the time that the thread slept.
    pub cost: u64,
}

impl Call {
    /// Whether the call was running at this time.
    pub fn spans(&self, time_ns: u64) -> bool {
        (self.start_ns..=self.end_ns).contains(&time_ns)
    }
}

/// One run of a workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pass {
    pub calls: Vec<Call>,
    /// Why it ended early.
    pub stop: Option<(Stop, String)>,
    /// When each bad argument was sent, and what it was.
    #[serde(default)]
    pub altered: Vec<(u64, String)>,
}

impl Pass {
    /// The call that was running at this time.
    pub fn call_at(&self, time_ns: u64) -> Option<&Call> {
        self.calls.iter().find(|call| call.spans(time_ns))
    }

    /// The first call that failed.
    pub fn first_failure(&self) -> Option<&Call> {
        self.calls.iter().find(|call| call.failed)
    }

    /// The first thing that went wrong. A destroy can fail without ending the pass.
    pub fn complaint(&self) -> Option<String> {
        let failure = self.first_failure().map(|call| match call.errno {
            Some(errno) => format!("{} failed with {errno}", call.verb),
            None => format!("{} failed with no errno", call.verb),
        });
        failure.or_else(|| Some(self.stop.as_ref()?.1.clone()))
    }
}

/// Why a pass ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    /// A call failed.
    Error,
    /// A work completion or a connection event carried an error.
    Completion,
    Timeout,
    Corruption,
    Unsupported,
}

/// When and where a case's fault was made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Firing {
    pub time_ns: u64,
    /// The site, then its callers in the RDMA modules. Empty for a fault that has no site.
    pub chain: Vec<String>,
}

/// Kernel memory that outlived both the process and the device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfreed {
    pub time_ns: u64,
    pub bytes: u64,
    /// As the kernel prints a stack.
    pub stack: Vec<String>,
}

/// All that the agent saw of one case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    /// With the fault armed.
    pub pass: Pass,
    pub firings: Vec<Firing>,
    /// The signal that ended a process of the workload, apart from the fault's own SIGKILL.
    pub signal: Option<i32>,
    /// What went wrong once the fault was gone.
    pub recovery: Option<String>,
    /// Counts that did not return to their baseline, and by how much.
    pub kept: Vec<(String, i64)>,
    pub unfreed: Vec<Unfreed>,
    /// What never ended, and its kernel stack.
    pub hang: Option<(String, String)>,
    pub kernel_log: Vec<String>,
    /// The tracer's chain for the first failed call, from the origin outwards.
    pub origin: Vec<String>,
    /// The function whose error the tracer saw dropped.
    pub swallowed: Option<String>,
    /// The commands that the firmware model lacks, and refused.
    #[serde(default)]
    pub unknown_commands: Vec<String>,
    /// The places of the error exits that ran.
    #[serde(default)]
    pub exits: Vec<String>,
    /// How a user's program ended, with the fault armed.
    #[serde(default)]
    pub program: Option<Ended>,
}

/// The end of a user's program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    /// As a shell gives it. Absent if the program had to be killed.
    pub code: Option<u8>,
    /// The last lines that it printed.
    pub output: String,
}
