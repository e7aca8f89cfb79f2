//! The outcome of a benchmark.

use rdmalab_protocol::{Accelerator, Clock, Environment, Verdict, overhead::Observation};

use super::{scaling::scaling, summary::Observed};
use crate::result::{Details, Report, Row};

/// Why wall time in an emulated guest is refused.
pub const TCG_WARNING: &str =
    "wall time under TCG emulation cannot be trusted: use the instruction clock, or KVM";

/// Whether the environment's clock says nothing of cost.
pub fn is_untrustworthy(environment: &Environment) -> bool {
    environment.clock == Clock::Wall && environment.accelerator == Accelerator::Tcg
}

/// What a benchmark came to.
pub struct Measured {
    /// Fails if the tracer under test missed a canary. Inconclusive if anything went unmeasured.
    pub verdict: Verdict,
    pub environment: Environment,
    pub rows: Vec<Row>,
    pub details: Details,
}

impl Measured {
    /// Judges the observations of a benchmark.
    pub fn new(observations: &[Observation], under_test: &str, environment: &Environment) -> Self {
        let (observed, unit) = (Observed(observations), environment.clock.into());

        let rows = observed.rows(unit);
        let details = Details {
            tracers: observed.tracers(),
            skipped_workloads: observed.skipped(),
            overhead_warning: is_untrustworthy(environment).then(|| TCG_WARNING.into()),
            scaling: scaling(observed, environment),
            ..Details::default()
        };
        let mut detached = details.tracers.iter().filter(|row| !row.attached);
        let verdict = if detached.clone().any(|row| row.tracer == under_test) {
            Verdict::Fail
        } else if detached.next().is_some()
            || rows.is_empty()
            || !details.skipped_workloads.is_empty()
            || details.overhead_warning.is_some()
        {
            Verdict::Inconclusive
        } else {
            Verdict::Pass
        };
        Self {
            verdict,
            environment: environment.clone(),
            rows,
            details,
        }
    }

    /// The report's verdict becomes the worse of the two, and its clock that of the rows.
    pub fn add_to(self, report: &mut Report) {
        report.verdict = report.verdict.max(self.verdict);
        report.environment.clock = self.environment.clock;
        report.overhead = self.rows;
        report.overhead_details = self.details;
    }

    /// The reasons for the verdict, in words.
    pub fn outcome(&self) -> String {
        let details = &self.details;
        let tracers = details.tracers.iter().filter(|row| !row.attached);
        let checks = (details.perftest.iter()).filter(|check| check.verdict != Verdict::Pass);
        let mut parts = vec![format!("{} rows measured", self.rows.len())];
        parts.extend(tracers.map(|row| format!("{} was not attached", row.tracer)));
        parts.extend(
            (details.skipped_workloads.iter()).map(|row| format!("{} was skipped", row.workload)),
        );
        parts.extend(checks.map(|check| format!("{} does not match perftest", check.workload)));
        parts.extend(
            (details.overhead_warning.iter()).map(|_| "the clock cannot be trusted".into()),
        );
        parts.join(", ")
    }
}
