//! Checks a data workload against perftest, on the same device and clock.

use rdmalab_lab::Runner;
use rdmalab_protocol::{
    Error, Result,
    overhead::{Case, Perftest},
    workload::{Operation, Verb},
};

use super::{perftest::cross_check, stats, summary::Observed};
use crate::result::CrossCheck;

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

pub(crate) fn check(
    runner: &mut Runner,
    case: Case,
    iterations: Option<u32>,
    observed: Observed,
) -> Result<Option<CrossCheck>> {
    let samples = observed.samples(case, None);
    let Some((_, first)) = samples.first().filter(|_| has_twin(&case)) else {
        return Ok(None);
    };
    let environment = runner.target()?.environment();
    let (clock, shares_cpu) = (environment.clock, environment.cpus == 1);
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
    let theirs = match runner.collect(job) {
        Ok(costs) => costs
            .first()
            .copied()
            .ok_or("it printed no result".to_owned()),
        Err(Error::CannotRun(why)) => Err(why),
        Err(error) => return Err(error),
    };
    Ok(Some(cross_check(case, clock.into(), ours, theirs, starved)))
}
