//! A report, as its JSON has it.

use serde::Serialize;

use super::{episode::Survived, judge::Finding, read::Problem};

/// What the records say of each job.
#[derive(Serialize)]
pub struct Report {
    pub(crate) schema: u32,
    pub(crate) files: u64,
    pub(crate) hosts: usize,
    pub(crate) records: u64,
    pub(crate) clock_skew_ms: u32,
    /// The attempts that failed.
    pub jobs: Vec<Finding>,
    pub survived: Vec<Survived>,
    /// The files that were not read whole, or whose tracer missed something.
    pub problems: Vec<Problem>,
}
