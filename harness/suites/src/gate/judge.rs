//! The gate's decision, as a function of what was observed.

use std::collections::BTreeMap;

use rdmalab_protocol::{
    Verdict,
    overhead::{Case, STEPS_FOR_TAIL},
};

use super::{
    abilities,
    levels::{Levels, OF_TRACER},
    readings::{Readings, Series, median},
    thresholds::{Scale, Thresholds},
};
use crate::{
    overhead::{stats::SequentialTest, summary::Observed},
    result::{Change, GateCheck, GateReport, GateRow, HookChange, HookKind, Measure, Unit},
};

/// The name of the tracer to compare with.
pub const BASELINE: &str = "baseline";
/// The name of the tracer that is judged.
pub const CANDIDATE: &str = "candidate";

const OF_WORKLOAD: [Measure; 7] = {
    use Measure::*;
    [Median, Mean, Tail, OwnCost, Bpf, LoadCpu, LoadFirmware]
};
/// A gate that has failed goes on with the checks that look worse too, for up to so many rounds.
const ROUNDS_AFTER_FAILURE: usize = 6;
/// An idle tracer may use so much of a CPU, and still be emulated through the workloads in good time.
const BEARABLE_IDLE_CPU: f64 = 1e7;

/// What the candidate is held to.
pub enum Against {
    /// The tracer that ran as [`BASELINE`], round by round.
    Baseline,
    Budget(Levels),
}

/// The cases that a gate judges, and how.
pub struct Gate {
    pub against: Against,
    pub cases: Vec<Case>,
    pub thresholds: Thresholds,
    pub unit: Unit,
}

impl Gate {
    /// The verdict on the observations, with the names of the baseline and the candidate.
    pub fn report(&self, observed: Observed, [against, candidate]: [String; 2]) -> GateReport {
        let levels = self.levels(observed);
        let judge = Judge::new(self, &levels, observed);
        let rows = Vec::from_iter(self.cases.iter().map(|&case| judge.row(case)));
        let tracer = Vec::from_iter(
            OF_TRACER
                .into_iter()
                .filter_map(|measure| judge.of_tracer(measure)),
        );
        let accuracy = abilities::compare(&levels.abilities, &abilities::shown(judge.candidate));
        let tracers = observed.tracers();
        let (canary, evidence) = match tracers.iter().find(|row| row.tracer == CANDIDATE) {
            Some(row) if row.attached => (Verdict::Pass, row.evidence.as_str()),
            Some(row) => (Verdict::Fail, row.evidence.as_str()),
            None => (
                Verdict::Inconclusive,
                "the tracer never completed a measurement",
            ),
        };
        let workloads = rows.iter().map(|row| row.verdict).max();
        let verdicts = (tracer.iter().map(|check| check.verdict))
            .chain(accuracy.as_ref().map(|accuracy| accuracy.verdict))
            .chain([canary]);
        let turns = |case: &Case| observed.samples(*case, Some(CANDIDATE)).len();
        GateReport {
            verdict: verdicts.fold(workloads.unwrap_or(Verdict::Inconclusive), Verdict::max),
            against,
            has_budget: matches!(self.against, Against::Budget(_)),
            candidate,
            threshold: self.thresholds.operation,
            unit: self.unit,
            rounds: self.cases.iter().map(turns).max().unwrap_or(0),
            canary,
            canary_evidence: evidence.to_owned(),
            not_judged: judge.not_judged(&rows),
            rows,
            tracer,
            accuracy,
        }
    }

    /// What another round should measure: each case, with the measures that are still open for it.
    pub fn open(&self, observed: Observed) -> Vec<(Case, Vec<Measure>)> {
        let report = self.report(observed, Default::default());
        let has_failed = report.verdict == Verdict::Fail;
        let is_open = |check: &&GateCheck| {
            let could_add = check.severity() > 1.0 && report.rounds < ROUNDS_AFTER_FAILURE;
            check.verdict == Verdict::Inconclusive && (!has_failed || could_add)
        };
        // Only the wall clock leaves one of these open, and it takes a whole turn to measure again.
        let is_tracer_open = report.tracer.iter().any(|check| is_open(&check));
        let open = |(&case, row): (&Case, &GateRow)| {
            let measures =
                Vec::from_iter(row.checks.iter().filter(is_open).map(|check| check.measure));
            (is_tracer_open || !measures.is_empty()).then_some((case, measures))
        };
        self.cases
            .iter()
            .zip(&report.rows)
            .filter_map(open)
            .collect()
    }

    /// The idle CPU beyond which the candidate has failed, and would be slow to measure further.
    pub fn idle_ceiling(&self, observed: Observed) -> Option<f64> {
        let level = *self.levels(observed).tracer.get(&Measure::IdleCpu)?;
        let allowed = self
            .thresholds
            .allowed(Measure::IdleCpu, level, Scale::of_tracer(self.unit));
        (self.unit == Unit::Instructions).then_some(BEARABLE_IDLE_CPU.max(level + allowed))
    }

    fn levels(&self, observed: Observed) -> Levels {
        match &self.against {
            Against::Baseline => Levels::measured(observed, BASELINE, &self.cases),
            Against::Budget(levels) => levels.clone(),
        }
    }
}

/// One look at the observations.
struct Judge<'a> {
    gate: &'a Gate,
    levels: &'a Levels,
    candidate: Readings<'a>,
    baseline: Option<Readings<'a>>,
}

impl<'a> Judge<'a> {
    fn new(gate: &'a Gate, levels: &'a Levels, observed: Observed<'a>) -> Self {
        let readings = |tracer| Readings { observed, tracer };
        Self {
            gate,
            levels,
            candidate: readings(CANDIDATE),
            baseline: matches!(gate.against, Against::Baseline).then(|| readings(BASELINE)),
        }
    }

    fn row(&self, case: Case) -> GateRow {
        let mut checks = Vec::from_iter(
            OF_WORKLOAD
                .into_iter()
                .filter_map(|measure| self.of_workload(case, measure)),
        );
        let find = |checks: &[GateCheck], measure| {
            checks
                .iter()
                .find(|check| check.measure == measure)
                .copied()
        };
        // A tracer may move work from its probes into its programs, and so get cheaper.
        if find(&checks, Measure::Mean)
            .is_some_and(|mean| mean.interval.is_some_and(|rise| rise[1] < 0.0))
        {
            checks.retain(|check| check.measure != Measure::Bpf || check.verdict == Verdict::Pass);
        }
        let median = find(&checks, Measure::Median);
        let verdicts = checks.iter().map(|check| check.verdict);
        GateRow {
            workload: case.to_string(),
            verdict: verdicts.fold(
                median.map_or(Verdict::Inconclusive, |check| check.verdict),
                Verdict::max,
            ),
            change: median.and_then(|check| {
                Some(Change {
                    baseline_p50: check.baseline,
                    candidate_p50: check.candidate,
                    share: check.candidate / check.baseline - 1.0,
                    interval: check.interval?.map(|rise| rise / check.baseline),
                })
            }),
            hooks: self.costlier_hooks(case),
            checks,
        }
    }

    fn of_workload(&self, case: Case, measure: Measure) -> Option<GateCheck> {
        let stored = match measure {
            // Time is too noisy to show a part of what the threshold allows.
            Measure::OwnCost if self.gate.unit == Unit::Nanoseconds => return None,
            Measure::OwnCost => Measure::Median,
            other => other,
        };
        let level = *self.levels.added.get(&(stored, case))?;
        let untraced = median(&self.candidate.untraced(case, stored)).unwrap_or(0.0);
        let scale = Scale {
            unit: self.gate.unit,
            whole: untraced + level,
            makes_queues: case.makes_queues(),
            is_across_boots: self.baseline.is_none(),
            operations: self.candidate.operations(case),
            idle_cpu: self.candidate.usual_idle_cpu().unwrap_or(0.0),
        };
        let rises = self.rises(level, |readings| readings.added(case, measure));
        let mut check = self.check(measure, level, &rises, scale)?;
        if matches!(measure, Measure::Median | Measure::Mean | Measure::Tail) {
            (check.baseline, check.candidate) =
                (check.baseline + untraced, check.candidate + untraced);
        }
        Some(GateCheck {
            candidate: check.candidate.max(0.0),
            ..check
        })
    }

    fn of_tracer(&self, measure: Measure) -> Option<GateCheck> {
        let level = *self.levels.tracer.get(&measure)?;
        let rises = self.rises(level, |readings| readings.of_tracer(measure));
        self.check(measure, level, &rises, Scale::of_tracer(self.gate.unit))
    }

    /// How far the candidate is above the baseline's reading of the same round, or else above `level`.
    fn rises(&self, level: f64, read: impl Fn(Readings) -> Series) -> Series {
        let baseline = self.baseline.map(&read).unwrap_or_default();
        let rise =
            |(round, value): (usize, f64)| (round, value - baseline.get(&round).unwrap_or(&level));
        read(self.candidate).into_iter().map(rise).collect()
    }

    fn check(
        &self,
        measure: Measure,
        level: f64,
        rises: &Series,
        scale: Scale,
    ) -> Option<GateCheck> {
        let usual = median(rises)?;
        let allowed = self.gate.thresholds.allowed(measure, level, scale);
        let test = SequentialTest {
            threshold: allowed,
            checks: self.levels.added.len() + self.gate.cases.len() + self.levels.tracer.len(),
        };
        let resolution = match measure {
            Measure::LoadFirmware | Measure::IdleFirmware => 0.001,
            _ => 1.0,
        };
        let (tested, interval) = test.decide(&Vec::from_iter(rises.values().copied()), resolution);
        // What the kernel counts for the tracer repeats itself on the instruction clock, so it needs
        // no rounds to pass. A first start comes only once, so the whole tracer needs none to fail.
        let is_timed = matches!(
            measure,
            Measure::Median | Measure::Mean | Measure::Tail | Measure::OwnCost
        );
        let is_counted = !is_timed && self.gate.unit == Unit::Instructions;
        let (verdict, interval) = match tested {
            _ if is_counted && usual <= allowed => (Verdict::Pass, None),
            _ if is_counted && OF_TRACER.contains(&measure) => (Verdict::Fail, None),
            tested => (tested, interval),
        };
        Some(GateCheck {
            measure,
            verdict,
            baseline: level,
            candidate: level + interval.map_or(usual, |found| found.estimate),
            allowed,
            interval: interval.map(|found| [found.low, found.high]),
        })
    }

    fn costlier_hooks(&self, case: Case) -> Vec<HookChange> {
        let (Some(then), Some((_, now))) = (
            self.levels.hooks.get(&case),
            self.candidate.hooks(case).next(),
        ) else {
            return Vec::new();
        };
        let risen =
            |kind, then: &BTreeMap<String, f64>, now: &BTreeMap<String, f64>, least: f64| {
                let change = |(name, &candidate): (&String, &f64)| HookChange {
                    kind,
                    name: name.clone(),
                    baseline: then.get(name).copied().unwrap_or(0.0),
                    candidate,
                };
                let rise = |change: &HookChange| change.candidate - change.baseline;
                let is_clear =
                    |change: &HookChange| rise(change) > least.max(change.baseline / 20.0);
                let mut changes = Vec::from_iter(now.iter().map(change).filter(is_clear));
                changes.sort_by(|a, b| rise(b).total_cmp(&rise(a)));
                changes
            };
        [
            risen(HookKind::Program, &then.programs, &now.programs, 15.0),
            risen(HookKind::Kprobes, &then.kprobes, &now.kprobes, 0.008),
        ]
        .concat()
    }

    fn not_judged(&self, rows: &[GateRow]) -> Vec<String> {
        let mut notes = Vec::new();
        if self.baseline.is_none() && self.levels.tracer.is_empty() {
            notes.push(
                "The budget has no level for CPU, memory or accuracy: --update-budget adds those, and all else that the gate can judge.".into(),
            );
        }
        let is_short = |(case, row): &(&Case, &GateRow)| {
            let has = |measure| row.checks.iter().any(|check| check.measure == measure);
            has(Measure::Mean) && !has(Measure::Tail) && !case.is_bandwidth()
        };
        let short = self.gate.cases.iter().zip(rows).filter(is_short);
        let short = Vec::from_iter(short.map(|(_, row)| row.workload.as_str())).join(", ");
        notes.extend((!short.is_empty()).then(|| {
            format!("A tail takes {STEPS_FOR_TAIL} iterations, so it was not judged for {short}.")
        }));
        notes
    }
}
