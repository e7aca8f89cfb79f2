//! What a workload saw.

use std::borrow::Cow;

use rdmatrace_model::errno::Errno;
use serde::{Deserialize, Serialize};

/// One call into libibverbs or librdmacm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub pid: u32,
    pub tid: u32,
    pub verb: Cow<'static, str>,
    /// The error number, if the call failed with one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errno: Option<Errno>,
    /// CLOCK_MONOTONIC.
    pub start_ns: u64,
    pub end_ns: u64,
    /// It failed, and gave no error number.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bad_status: bool,
    /// The thread's CPU time in it, where that is measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<u64>,
}

impl Call {
    /// Whether it failed, with or without an error number.
    pub fn failed(&self) -> bool {
        self.errno.is_some() || self.bad_status
    }

    /// Whether it was running at this time.
    pub fn spans(&self, time_ns: u64) -> bool {
        (self.start_ns..=self.end_ns).contains(&time_ns)
    }
}

/// One thing that a workload saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Call(Call),
    /// `count` calls that ended alike, from the start of the first to the end of the last. Only
    /// storms report so.
    Repeated {
        call: Call,
        count: u64,
    },
    /// The device or the host lacks what the workload needs, so nothing was tested.
    Skipped {
        why: String,
    },
    /// Something went wrong other than a verb that failed with an error number.
    Problem {
        pid: u32,
        kind: Problem,
        detail: String,
    },
}

/// What can go wrong other than a failed verb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    /// The data that arrived is not the data that was sent.
    Corruption,
    /// A work completion or a connection event carried an error.
    Completion,
    /// The same, under a `[request]` or a condition. The detail is the status's or the event's name.
    Reported,
    /// A completion or an event never came.
    Timeout,
    /// A call failed, and gave no error number.
    BadStatus,
    /// The host refused something other than a verb, such as memory.
    Host,
    /// The process ended before its work did.
    Died,
}
