//! The failure that one line reports.

use crate::{Details, Software, Symptom, Trace};

/// How strongly a report points to the first failure. The strongest sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    #[default]
    Real,
    /// Healthy systems print this too, so it ranks after real failures.
    Minor,
    /// An upper layer's words for a failure. It counts only if nothing else does.
    Echo,
}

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
}

impl From<Symptom> for Report {
    fn from(symptom: Symptom) -> Self {
        Self {
            symptom,
            ..Self::default()
        }
    }
}
