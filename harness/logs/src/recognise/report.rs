//! The failure that one line reports.

pub use crate::weight::Severity;
use crate::{Details, Software, Symptom, Trace, recogniser::Recogniser};

/// What the next lines may add.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Continuation {
    #[default]
    None,
    /// The rest of a wrapped line, an `errno:` line, or the kind of memory.
    Short,
    /// Open MPI's `Name: value` lines, up to a rule.
    Block,
    /// The rows of an mlx5 completion entry.
    Dump,
    /// A kernel's stack, which counts only if an RDMA module is in it.
    Stack,
}

/// A failure as one line states it.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub symptom: Symptom,
    pub severity: Severity,
    /// The phrase that matched, if not the verb's name. It tells apart layers that report one
    /// failure.
    pub wording: String,
    pub details: Details,
    pub trace: Option<Trace>,
    pub continuation: Continuation,
    /// Absent if the line's prefix decides it.
    pub software: Option<Software>,
    pub count: Option<u64>,
    /// What it says of causes, once it counts.
    pub clue: Option<&'static Recogniser>,
}

impl From<Symptom> for Report {
    fn from(symptom: Symptom) -> Self {
        Self {
            symptom,
            ..Self::default()
        }
    }
}
