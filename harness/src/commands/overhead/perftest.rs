//! Checks a data workload against perftest, on the same device and clock.

use rdmalab_agent::overhead::perftest::{LIMIT, Perftest};
use rdmalab_analysis::{
    overhead::{stats, summary::Observed},
    result::CrossCheck,
};
use rdmalab_lab::Target;
use rdmalab_protocol::{
    Error, Result, Verdict,
    overhead::{Case, Operation, Verb},
};

const TOLERANCE: f64 = 0.10;

/// perftest refuses fewer.
const LEAST_ITERATIONS: u32 = 5;

pub fn has_twin(case: &Case) -> bool {
    !matches!(case.operation, Operation::Control(_)) && case.threads == 1 && case.rate.is_none()
}

/// Both of perftest's processes poll, so on one CPU each waits out the other's time slices.
fn both_ends_poll(case: &Case) -> bool {
    use Operation::{Bandwidth, Latency};
    matches!(
        case.operation,
        Latency(Verb::Send | Verb::Write) | Bandwidth(Verb::Send)
    )
}

pub fn check(
    target: &mut Target,
    case: Case,
    iterations: Option<u32>,
    observed: Observed,
) -> Result<Option<CrossCheck>> {
    let samples = observed.samples(case, None);
    let Some((_, first)) = samples.first().filter(|_| has_twin(&case)) else {
        return Ok(None);
    };
    let (clock, shares_cpu) = (target.environment().clock, target.environment().cpus == 1);
    let starved = shares_cpu && both_ends_poll(&case);
    let iterations = iterations.unwrap_or(case.default_iterations(clock));
    let job = Perftest {
        case,
        clock,
        bytes: first.bytes,
        iterations: if starved {
            iterations.min(32)
        } else {
            iterations
        }
        .max(LEAST_ITERATIONS),
    };
    let medians: Vec<f64> = samples.iter().map(|(_, sample)| sample.median()).collect();
    let ours = stats::median(&medians);
    let theirs = match target.collect(job, LIMIT * 2) {
        Ok(costs) => costs
            .first()
            .copied()
            .ok_or("it printed no result".to_owned()),
        Err(Error::CannotRun(why)) => Err(why),
        Err(error) => return Err(error),
    };
    let (verdict, note) = match theirs.as_ref().map(|theirs| ours / theirs - 1.0) {
        Err(why) => (Verdict::Inconclusive, why.as_str()),
        Ok(more) if more > TOLERANCE => (Verdict::Fail, "over 10% costlier than perftest"),
        Ok(more) if more >= -TOLERANCE => (Verdict::Pass, "within 10%"),
        Ok(_) if starved => (
            Verdict::Pass,
            "cheaper: perftest's two pollers share one CPU",
        ),
        Ok(_) => (
            Verdict::Inconclusive,
            "over 10% cheaper, for no known reason",
        ),
    };
    Ok(Some(CrossCheck {
        workload: case.to_string(),
        unit: clock.into(),
        ours,
        note: note.to_owned(),
        perftest: theirs.ok(),
        verdict,
    }))
}
