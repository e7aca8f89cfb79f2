//! What happened on the target. The score is a pure function of these.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    firmware::Audit,
    mechanism::Mechanism,
    site::Layer,
    trial::{Goal, Trial},
    workload,
};

/// One line of `observations.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    /// A scenario is part of the run.
    Planned {
        scenario: String,
        trials: usize,
        goal: Option<Goal>,
    },
    /// A scenario is written for another provider.
    Inapplicable {
        scenario: String,
    },
    /// A scenario, or a part of one, cannot run on this target.
    Skipped {
        scenario: String,
        why: String,
    },
    /// A campaign saw a function run, and cannot make it fail.
    Unsuited {
        site: String,
        why: String,
    },
    /// A tracer is ready. Times and thread ids from before mean nothing after.
    TracerStarted,
    Begin {
        trial: Box<Trial>,
        at_ns: u64,
    },
    Workload(workload::Event),
    Bystander(workload::Event),
    /// The user's own program printed this.
    Printed {
        text: String,
    },
    Fired(Firing),
    /// The tracer printed a line.
    Line {
        at_ns: u64,
        text: String,
    },
    End(Ending),
    /// The target was lost: in a trial, if one has begun and not ended.
    Crashed {
        what: String,
        console: String,
    },
    TracerDied {
        why: String,
    },
    /// The trial's command printed too much, which ended the trial.
    Flooded {
        why: String,
    },
}

/// The injector made a site return early.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    /// An index into the trial's faults.
    pub fault: usize,
    pub mechanism: Mechanism,
    pub layer: Layer,
    /// Zero for firmware, which cannot tell whose command it has.
    pub tid: u32,
    pub time_ns: u64,
    /// Of firmware: the status, shifted by 32 bits, and the syndrome. Zero if it gave neither.
    pub value: i64,
    /// From the kernel's stack, innermost first, with those that a tail call took off it.
    pub callers: Vec<Arc<str>>,
}

/// How a trial ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// How often the workload reached each fault's site.
    pub hits: Vec<u64>,
    /// Firings that the injector had no room to report.
    pub dropped: u64,
    pub timed_out: bool,
    /// Of the user's own program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    /// The kernel's complaints.
    pub warnings: Vec<String>,
    /// Only on the firmware model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<Audit>,
}
