//! What each measure of one tracer came to, in each round.

use std::collections::BTreeMap;

use rdmalab_protocol::overhead::{Case, Footprint, Hooks, Observation, Sample, Usage};

use crate::{
    overhead::{stats, summary::Observed},
    result::Measure,
};

/// A value for each round that has one.
pub(super) type Series = BTreeMap<usize, f64>;

pub(super) fn median(series: &Series) -> Option<f64> {
    (!series.is_empty()).then(|| stats::median(&Vec::from_iter(series.values().copied())))
}

/// The observations of one tracer.
#[derive(Clone, Copy)]
pub(super) struct Readings<'a> {
    pub observed: Observed<'a>,
    pub tracer: &'a str,
}

impl<'a> Readings<'a> {
    /// A measure of the whole tracer, from the turns in which it was watched while idle.
    pub(super) fn of_tracer(self, measure: Measure) -> Series {
        let read = |used: Footprint| {
            let idle = used.idle?;
            let count = |count: Option<u64>| count.map(|count| count as f64);
            match measure {
                Measure::StartCpu => count(used.startup_cpu),
                Measure::IdleCpu => Some(idle.per_second(idle.cpu)),
                Measure::Memory => count(used.memory_bytes),
                Measure::PeakMemory => count(used.peak_resident_bytes),
                Measure::StartFirmware => count(used.startup_firmware_commands),
                Measure::IdleFirmware => Some(idle.per_second(idle.firmware_commands?)),
                _ => None,
            }
        };
        self.of_footprint(read)
    }

    /// The CPU time of an idle second in which no rare work falls.
    pub(super) fn usual_idle_cpu(self) -> Option<f64> {
        median(&self.of_footprint(|used| Some(used.usual_idle_cpu? as f64)))
    }

    fn of_footprint(self, read: impl Fn(Footprint) -> Option<f64>) -> Series {
        let turns = self.observed.attachments();
        let proven = turns.filter(|turn| turn.tracer == self.tracer && turn.proof.is_ok());
        proven
            .filter_map(|turn| Some((turn.round, read(turn.footprint)?)))
            .collect()
    }

    /// What the tracer adds to a measure of one operation.
    pub(super) fn added(self, case: Case, measure: Measure) -> Series {
        if measure == Measure::Bpf {
            let total = |(round, hooks): (usize, &Hooks)| {
                (
                    round,
                    hooks.programs.values().fold(0.0, |sum, cost| sum + cost),
                )
            };
            return self.hooks(case).map(total).collect();
        }
        let untraced = self.untraced(case, measure);
        // Beside a baseline tracer, only the first round has an untraced turn.
        let usual = median(&untraced);
        let less_untraced = |(round, traced): (usize, f64)| {
            Some((round, traced - untraced.get(&round).copied().or(usual)?))
        };
        (self.each(case, Some(self.tracer), measure).into_iter())
            .filter_map(less_untraced)
            .collect()
    }

    pub(super) fn untraced(self, case: Case, measure: Measure) -> Series {
        self.each(case, None, measure)
    }

    /// Where the cost of a case was, in each round.
    pub(super) fn hooks(self, case: Case) -> impl Iterator<Item = (usize, &'a Hooks)> {
        self.observed
            .0
            .iter()
            .filter_map(move |observation| match observation {
                Observation::Bpf {
                    round,
                    tracer,
                    workload,
                    hooks,
                    ..
                } if tracer == self.tracer && *workload == case => Some((*round, hooks)),
                _ => None,
            })
    }

    /// How many operations each part of the case's samples has.
    pub(super) fn operations(self, case: Case) -> f64 {
        let samples = self.observed.samples(case, Some(self.tracer));
        let in_a_part = |(round, sample): &(usize, &Sample)| {
            calls(sample, self.usage(*round, Some(self.tracer), case))
        };
        samples.first().map_or(1.0, in_a_part)
    }

    fn each(self, case: Case, tracer: Option<&str>, measure: Measure) -> Series {
        let read = |round, sample: &Sample| {
            // From the median part, for one operation.
            let beyond_idle = |idle_rate: Option<f64>, amount: fn(&Usage) -> Option<u64>| {
                let parts = self.usage(round, tracer, case);
                let idle_rate = tracer.map_or(Some(0.0), |_| idle_rate)?;
                let beyond = |part: &Usage| {
                    Some(amount(part)? as f64 - idle_rate * part.nanoseconds as f64 / 1e9)
                };
                let amounts = parts.iter().filter_map(beyond).enumerate().collect();
                Some(median(&amounts)? / calls(sample, parts))
            };
            match measure {
                Measure::Median | Measure::OwnCost => Some(sample.steady_median()),
                Measure::Mean => Some(sample.mean()),
                Measure::Tail => sample.tail(),
                Measure::LoadCpu => beyond_idle(self.usual_idle_cpu(), |part| Some(part.cpu)),
                Measure::LoadFirmware => {
                    beyond_idle(median(&self.of_tracer(Measure::IdleFirmware)), |part| {
                        part.firmware_commands
                    })
                }
                _ => None,
            }
        };
        let samples = self.observed.samples(case, tracer).into_iter();
        samples
            .filter_map(|(round, sample)| Some((round, read(round, sample)?)))
            .collect()
    }

    fn usage(self, wanted: usize, who: Option<&str>, case: Case) -> &'a [Usage] {
        let found = self
            .observed
            .0
            .iter()
            .find_map(|observation| match observation {
                Observation::Sample {
                    round,
                    tracer,
                    workload,
                    usage,
                    ..
                } if (*round, tracer.as_deref(), *workload) == (wanted, who, case) => {
                    Some(&usage[..])
                }
                _ => None,
            });
        found.unwrap_or_default()
    }
}

/// The operations of one part of a sample, with those that warmed it up.
fn calls(sample: &Sample, parts: &[Usage]) -> f64 {
    (sample.operations() + sample.warm_up_operations).max(1) as f64 / parts.len().max(1) as f64
}
