//! Throughput against threads: whether a tracer's cost grows as threads run side by side.

use std::collections::BTreeMap;

use itertools::Itertools;
use rdmalab_protocol::{Accelerator, Clock, Environment, overhead::Case};

use super::{stats, summary::Observed};
use crate::result::{Scaling, ScalingRow};

/// The same workload on one thread.
pub fn alone(case: Case) -> Case {
    Case { threads: 1, ..case }
}

/// There is none unless a workload ran on several threads, with the time and the CPUs to show it.
pub fn scaling(observed: Observed, environment: &Environment) -> Option<Scaling> {
    let rows = rows(observed);
    (environment.clock == Clock::Wall && environment.cpus > 1 && !rows.is_empty()).then_some(
        Scaling {
            cpus: environment.cpus,
            emulated: environment.accelerator == Accelerator::Tcg,
            rows,
        },
    )
}

fn rows(observed: Observed) -> Vec<ScalingRow> {
    let cases = observed.cases();
    let threaded = cases
        .iter()
        .filter(|case| case.threads > 1 && case.rate.is_none());
    let mut rows = Vec::new();
    for family in threaded.map(|case| alone(*case)).unique() {
        for &case in cases.iter().filter(|case| alone(**case) == family).sorted() {
            let tracers = observed.tracer_names().into_iter();
            rows.extend(tracers.filter_map(|tracer| row(observed, case, tracer)));
        }
    }
    rows
}

fn row(observed: Observed, case: Case, tracer: &str) -> Option<ScalingRow> {
    let rates = |case, tracer| -> BTreeMap<usize, f64> {
        let samples = observed.samples(case, tracer).into_iter();
        samples
            .map(|(round, sample)| {
                (
                    round,
                    sample.operations() as f64 * 1e9 / sample.elapsed.max(1) as f64,
                )
            })
            .collect()
    };
    let [traced, untraced] =
        [Some(tracer), None].map(|who| (rates(case, who), rates(alone(case), who)));
    let speedup = |(many, one): &(BTreeMap<usize, f64>, BTreeMap<usize, f64>), round| {
        Some(many.get(round)? / one.get(round)?)
    };
    // Logarithms, so that the interval of a ratio stays above zero.
    let kept = |round| Some((speedup(&traced, round)? / speedup(&untraced, round)?).ln());
    let kept = Vec::from_iter(traced.0.keys().filter_map(kept));
    let kept = stats::interval(&kept, 0.05, 0.0).filter(|_| case.threads > 1);
    let median = |rates: &BTreeMap<usize, f64>| {
        Some(stats::median(&Vec::from_iter(rates.values().copied())))
            .filter(|rate| rate.is_finite())
    };
    Some(ScalingRow {
        workload: alone(case).to_string(),
        tracer: tracer.into(),
        threads: case.threads,
        untraced_per_second: median(&untraced.0)?,
        traced_per_second: median(&traced.0)?,
        speedup_kept: kept.map(|kept| kept.estimate.exp()),
        ci95: kept.map(|kept| [kept.low.exp(), kept.high.exp()]),
    })
}

impl Scaling {
    /// What the figures are, and what they cannot show.
    pub fn caveat(&self) -> String {
        let emulated = " The CPUs were emulated: a lock shows, but the rates are the emulator's, \
                        and a shared cache line costs too little to show.";
        let is_crowded = self.rows.iter().any(|row| row.threads > self.cpus);
        format!(
            "Operations a second on {} CPUs, on the wall clock. A tracer that scales keeps 100% of the untraced speed-up.{}{}",
            self.cpus,
            if is_crowded {
                " More threads than that only take turns."
            } else {
                ""
            },
            if self.emulated { emulated } else { "" },
        )
    }
}

#[cfg(test)]
mod tests {
    use rdmalab_protocol::overhead::{Attachment, Observation, Sample};

    use super::*;

    /// Two rounds, in which 1,000 operations take so many microseconds on one thread and on two.
    fn turns(tracer: Option<&str>, microseconds: [u64; 2]) -> Vec<Observation> {
        let mut seen = Vec::new();
        for round in 0..2 {
            for (name, time) in ["alloc_pd", "alloc_pd/threads=2"]
                .into_iter()
                .zip(microseconds)
            {
                let sample = Sample {
                    steps: vec![(1, 1000)],
                    operations_per_step: 1,
                    elapsed: time * 1000,
                    ..Sample::default()
                };
                let (tracer, workload) = (tracer.map(String::from), name.parse().unwrap());
                seen.push(Observation::Sample {
                    round,
                    tracer,
                    workload,
                    sample,
                    usage: Vec::new(),
                });
            }
            seen.extend(tracer.map(|name| {
                Observation::Attachment(Attachment {
                    proof: Ok(String::new()),
                    ..Attachment::unstarted(round, name)
                })
            }));
        }
        seen
    }

    #[test]
    fn a_lock_loses_speedup_and_a_plain_cost_does_not() {
        let seen = [
            turns(None, [1000, 500]),
            turns(Some("plain"), [2000, 1000]),
            turns(Some("locked"), [2000, 2000]),
        ]
        .concat();
        let found = rows(Observed(&seen)).into_iter().map(|row| {
            let kept = row.speedup_kept.map(|kept| (kept * 100.0).round());
            (row.threads, row.traced_per_second, kept)
        });
        assert_eq!(
            Vec::from_iter(found),
            [
                (1, 5e5, None),
                (1, 5e5, None),
                (2, 1e6, Some(100.0)),
                (2, 5e5, Some(50.0))
            ]
        );
    }
}
