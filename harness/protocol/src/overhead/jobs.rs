//! The jobs of a benchmark.

use serde::{Deserialize, Serialize};

use super::{
    case::Case,
    observation::{BpfCost, Footprint, Hooks, Proof, Usage},
    sample::Sample,
    subject::Subject,
};
use crate::{environment::Clock, trial::Trial};

/// The job that starts the measuring process, and has it make every case's objects before any
/// tracer runs.
#[derive(Serialize, Deserialize)]
pub struct WarmUp {
    pub clock: Clock,
    /// Each case, with its number of iterations.
    pub cases: Vec<(Case, u32)>,
}

/// The job that measures every case once. [`WarmUp`] comes first.
#[derive(Serialize, Deserialize)]
pub struct Turn {
    pub clock: Clock,
    pub subject: Option<Subject>,
    /// Each case, with its number of iterations.
    pub cases: Vec<(Case, u32)>,
    pub keep_probes: bool,
    pub inspection: Inspection,
}

/// What a traced turn finds out besides the cost of each case.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inspection {
    /// The tracer's start gains nothing from an earlier tracer's.
    pub starts_cold: bool,
    pub watches_idle: bool,
    /// A tracer that uses more CPU in an idle second has its turn ended there. Emulating it through
    /// every rest would take many minutes.
    pub idle_ceiling: Option<f64>,
    /// These cases run once more, with the kernel's BPF statistics on.
    pub profiled: Vec<Case>,
    pub trials: Vec<Trial>,
}

/// How far a turn has got, and what it measured.
#[derive(Serialize, Deserialize)]
pub enum TurnEvent {
    Ready,
    Measured(Case, Sample, Vec<Usage>),
    Profiled(Case, Option<BpfCost>, Hooks),
    Trial(Box<crate::Observation>),
    Stopping(Footprint),
    Stopped(Proof),
}

/// The job that runs perftest's twin of a case.
#[derive(Serialize, Deserialize)]
pub struct Perftest {
    pub case: Case,
    pub clock: Clock,
    pub bytes: u64,
    pub iterations: u32,
}
