//! From observations to rows. Nothing here touches a target.

use std::time::Duration;

use hdrhistogram::{
    Histogram,
    serialization::{
        V2DeflateSerializer,
        interval_log::{IntervalLogWriterBuilder, Tag},
    },
};
use itertools::Itertools;
use rdmalab_protocol::{
    Context, Result,
    overhead::{Attachment, Case, Observation, Sample},
};

use super::stats;
use crate::result::{Distribution, Percentiles, Row, SkippedWorkload, TracerRow, Unit};

/// A benchmark's observations.
#[derive(Clone, Copy)]
pub struct Observed<'a>(pub &'a [Observation]);

impl<'a> Observed<'a> {
    pub(crate) fn attachments(self) -> impl Iterator<Item = &'a Attachment> {
        self.0.iter().filter_map(|observation| match observation {
            Observation::Attachment(turn) => Some(turn),
            _ => None,
        })
    }

    fn all_samples(self) -> impl Iterator<Item = (usize, Option<&'a str>, Case, &'a Sample)> {
        self.0.iter().filter_map(|observation| match observation {
            Observation::Sample {
                round,
                tracer,
                workload,
                sample,
                ..
            } => Some((*round, tracer.as_deref(), *workload, sample)),
            _ => None,
        })
    }

    /// By round. A tracer's samples count only from turns in which it was shown to be attached,
    /// and not at all if it ever was not.
    pub fn samples(self, case: Case, tracer: Option<&str>) -> Vec<(usize, &'a Sample)> {
        let turns: Vec<_> = (self
            .attachments()
            .filter(|turn| Some(&*turn.tracer) == tracer))
        .collect();
        let is_sound = turns.iter().all(|turn| turn.proof.is_ok());
        let counts = |round| tracer.is_none() || is_sound && turns.iter().any(|t| t.round == round);
        self.all_samples()
            .filter(|&(round, who, what, _)| (who, what) == (tracer, case) && counts(round))
            .map(|(round, _, _, sample)| (round, sample))
            .collect()
    }

    /// The two medians of each round that has both.
    pub fn pairs(self, case: Case, baseline: Option<&str>, tracer: &str) -> Vec<(f64, f64)> {
        let baselines = self.samples(case, baseline);
        let pair = |(round, traced): (usize, &Sample)| {
            let (_, baseline) = baselines.iter().find(|(other, _)| *other == round)?;
            Some((baseline.median(), traced.median()))
        };
        self.samples(case, Some(tracer))
            .into_iter()
            .filter_map(pair)
            .collect()
    }

    pub(crate) fn cases(self) -> Vec<Case> {
        self.all_samples()
            .map(|(_, _, case, _)| case)
            .unique()
            .collect()
    }

    pub(crate) fn tracer_names(self) -> Vec<&'a str> {
        self.attachments()
            .map(|turn| &*turn.tracer)
            .unique()
            .collect()
    }

    /// One row for each case and tracer.
    pub fn rows(self, unit: Unit) -> Vec<Row> {
        let tracers = self.tracer_names();
        let of_case = |case| {
            tracers
                .iter()
                .filter_map(move |name| self.row(case, name, unit))
        };
        self.cases().into_iter().flat_map(of_case).collect()
    }

    fn row(self, case: Case, tracer: &str, unit: Unit) -> Option<Row> {
        let pairs = self.pairs(case, None, tracer);
        let each = |of: fn(&(f64, f64)) -> f64| pairs.iter().map(of).collect::<Vec<_>>();
        let baseline_p50 = stats::median(&each(|pair| pair.0));
        let ratio = stats::interval(&each(|pair| pair.1 / pair.0), 0.05, 1.0 / baseline_p50)?;
        let bpf = self.0.iter().find_map(|observation| match observation {
            Observation::Bpf {
                tracer: who,
                workload,
                cost,
                ..
            } if who == tracer && *workload == case => *cost,
            _ => None,
        });
        Some(Row {
            workload: case.to_string(),
            tracer: tracer.to_owned(),
            unit,
            baseline_p50,
            traced_p50: stats::median(&each(|pair| pair.1)),
            ratio: ratio.estimate,
            ci95: [ratio.low, ratio.high],
            added: stats::interval(&each(|pair| pair.1 - pair.0), 0.05, 1.0)?.estimate,
            rounds: pairs.len(),
            baseline: self.distribution(case, None),
            traced: self.distribution(case, Some(tracer)),
            bpf,
        })
    }

    fn histogram(self, case: Case, tracer: Option<&str>) -> Histogram<u64> {
        let mut histogram = Histogram::new(3).expect("three digits is a valid precision");
        for (_, sample) in self.samples(case, tracer) {
            sample.record_into(&mut histogram);
        }
        histogram
    }

    fn distribution(self, case: Case, tracer: Option<&str>) -> Distribution {
        let samples = self.samples(case, tracer);
        let total = |of: fn(&Sample) -> u64| samples.iter().map(|(_, s)| of(s)).sum::<u64>();
        let rate = |amount: u64| amount as f64 * 1e9 / total(|s| s.elapsed).max(1) as f64;
        let histogram = self.histogram(case, tracer);
        let at = |percentile| histogram.value_at_percentile(percentile);
        Distribution {
            operations: total(Sample::operations),
            operations_per_giga_unit: rate(total(Sample::operations)),
            bytes_per_giga_unit: rate(total(|s| s.operations() * s.bytes)),
            latency: (!case.is_bandwidth()).then(|| {
                let all = Percentiles {
                    p50: at(50.0),
                    p90: Some(at(90.0)),
                    p99: Some(at(99.0)),
                    p99_5: Some(at(99.5)),
                    p99_9: Some(at(99.9)),
                    p99_99: Some(at(99.99)),
                    max: histogram.max(),
                };
                all.supported_by(histogram.len())
            }),
        }
    }

    /// One row for each tracer.
    pub fn tracers(self) -> Vec<TracerRow> {
        // Only the first start is sure to be a cold one.
        let telling = |name| {
            let turns = self.attachments().filter(|turn| turn.tracer == name);
            turns.min_by_key(|turn| turn.proof.is_ok())
        };
        let row = |turn: &Attachment| TracerRow {
            tracer: turn.tracer.clone(),
            attached: turn.proof.is_ok(),
            evidence: turn.proof.clone().unwrap_or_else(|why| why),
            footprint: turn.footprint,
            start_seconds: turn.start_seconds,
            stop_seconds: turn.stop_seconds,
        };
        self.tracer_names()
            .into_iter()
            .filter_map(telling)
            .map(row)
            .collect()
    }

    /// The cases that the device lacks.
    pub fn skipped(self) -> Vec<SkippedWorkload> {
        let skipped = self.0.iter().filter_map(|observation| match observation {
            Observation::Skipped { workload, why } => Some(SkippedWorkload {
                workload: workload.to_string(),
                why: why.clone(),
            }),
            _ => None,
        });
        skipped.unique_by(|row| row.workload.clone()).collect()
    }

    /// In HdrHistogram's log format, tagged `WORKLOAD:TRACER` or `WORKLOAD:untraced`.
    pub fn histogram_log(self, unit: Unit) -> Result<Vec<u8>> {
        let (mut bytes, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
        let mut log = IntervalLogWriterBuilder::new()
            .add_comment(&format!("values are {unit}"))
            .begin_log_with(&mut bytes, &mut serializer)
            .or_cannot_run("cannot write the histograms")?;
        for case in self.cases().into_iter().filter(|case| !case.is_bandwidth()) {
            for tracer in self.tracer_names().into_iter().map(Some).chain([None]) {
                let histogram = self.histogram(case, tracer);
                let tag = format!("{case}:{}", tracer.unwrap_or("untraced"));
                let tag = tag.replace([',', ' ', '\r', '\n'], "_");
                if !histogram.is_empty() {
                    log.write_histogram(&histogram, Duration::ZERO, Duration::ZERO, Tag::new(&tag))
                        .or_cannot_run("cannot write the histograms")?;
                }
            }
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One turn of `alloc_pd` whose steps all cost `cost`.
    fn turn(round: usize, tracer: Option<&str>, cost: u64, attached: bool) -> Vec<Observation> {
        let sample = Observation::Sample {
            round,
            tracer: tracer.map(str::to_owned),
            workload: "alloc_pd".parse().unwrap(),
            sample: Sample {
                steps: vec![(cost, 100)],
                operations_per_step: 1,
                elapsed: cost * 100,
                ..Sample::default()
            },
            usage: Vec::new(),
        };
        let attachment = tracer.map(|tracer| {
            Observation::Attachment(Attachment {
                round,
                tracer: tracer.into(),
                proof: if attached {
                    Ok("seen".into())
                } else {
                    Err("unseen".into())
                },
                footprint: Default::default(),
                start_seconds: 0.0,
                stop_seconds: 0.0,
            })
        });
        [sample].into_iter().chain(attachment).collect()
    }

    #[test]
    fn pairing_cancels_drift_and_unproven_turns_give_no_row() {
        let mut seen = Vec::new();
        for (round, cost) in [10_000, 11_000, 12_000].into_iter().enumerate() {
            seen.extend(turn(round, None, cost, true));
            seen.extend(turn(round, Some("real"), cost + 300, true));
            seen.extend(turn(round, Some("detached"), cost, round < 2));
        }
        // An interrupted turn has samples and no proof.
        seen.extend(turn(3, None, 10_000, true));
        seen.push(turn(3, Some("real"), 90_000, true).remove(0));
        let [row] = &Observed(&seen).rows(Unit::Instructions)[..] else {
            panic!("expected one row");
        };
        assert_eq!(
            (row.tracer.as_str(), row.added, row.rounds),
            ("real", 300.0, 3)
        );
        assert_eq!((row.baseline_p50, row.traced_p50), (11_000.0, 11_300.0));
        assert!(1.0 < row.ci95[0] && row.ci95[0] < row.ratio && row.ratio < row.ci95[1]);
        assert_eq!(row.traced.operations_per_giga_unit.round(), 88_496.0);
        let percentiles = row.traced.latency.unwrap().listed();
        assert_eq!(
            percentiles.iter().flatten().count(),
            2,
            "300 calls show no p99"
        );
    }
}
