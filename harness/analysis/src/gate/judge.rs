//! The gate's decision, as a function of what was observed.

use std::collections::BTreeMap;

use rdmalab_protocol::{
    Verdict,
    overhead::{Case, Observation, Subject},
};

use super::budget::Budget;
use crate::{
    overhead::{
        stats::{self, SequentialTest},
        summary::Observed,
    },
    result::{Change, GateReport, GateRow, Unit},
};
/// The name of the tracer to compare with.
pub const BASELINE: &str = "baseline";
/// The name of the tracer that is judged.
pub const CANDIDATE: &str = "candidate";

/// What each case's budget is, or none to compare with the baseline tracer.
pub(crate) type Allowances<'a> = Option<&'a BTreeMap<Case, f64>>;

pub(crate) fn rows(
    observed: Observed,
    cases: &[Case],
    added: Allowances,
    threshold: f64,
) -> Vec<GateRow> {
    let test = SequentialTest {
        threshold,
        rows: cases.len(),
    };
    let row = |&case: &Case| {
        let allowance = added.and_then(|added| added.get(&case)).unwrap_or(&0.0);
        let pairs = observed.pairs(case, added.is_none().then_some(BASELINE), CANDIDATE);
        let (baselines, candidates): (Vec<f64>, Vec<f64>) = pairs
            .iter()
            .map(|(baseline, candidate)| (baseline + allowance, candidate))
            .unzip();
        let shares: Vec<f64> = candidates
            .iter()
            .zip(&baselines)
            .map(|(c, b)| c / b - 1.0)
            .collect();
        let baseline_p50 = stats::median(&baselines);
        let (verdict, interval) = test.decide(&shares, 1.0 / baseline_p50);
        GateRow {
            workload: case.to_string(),
            verdict,
            change: interval.map(|interval| Change {
                baseline_p50,
                candidate_p50: stats::median(&candidates),
                share: interval.estimate,
                interval: [interval.low, interval.high],
            }),
        }
    };
    cases.iter().map(row).collect()
}

/// What the candidate adds to each case, as new budgets.
pub fn measured_allowances(observed: Observed, cases: &[Case]) -> BTreeMap<Case, f64> {
    let added = |&case: &Case| {
        let pairs = observed.pairs(case, None, CANDIDATE);
        let differences: Vec<f64> = pairs
            .iter()
            .map(|(untraced, traced)| traced - untraced)
            .collect();
        (case, stats::median(&differences).round().max(0.0))
    };
    cases.iter().map(added).collect()
}

pub(crate) fn overall(rows: &[GateRow]) -> Verdict {
    rows.iter()
        .map(|row| row.verdict)
        .max()
        .unwrap_or(Verdict::Inconclusive)
}

/// What the candidate is held to.
pub enum Against {
    Tracer(Subject),
    Budget(Budget),
    /// Its own measurements, so a pass means that they are steady enough to be budgets.
    Itself,
}

/// The cases that a gate judges, and how.
pub struct Gate {
    pub against: Against,
    pub cases: Vec<Case>,
    pub threshold: f64,
}

impl Gate {
    /// Whether another round could change nothing.
    pub fn is_decided(&self, observed: Observed) -> bool {
        let rows = self.rows(observed);
        let open = rows
            .iter()
            .filter(|row| row.verdict == Verdict::Inconclusive);
        overall(&rows) == Verdict::Fail || open.count() == observed.skipped().len()
    }

    fn rows(&self, observed: Observed) -> Vec<GateRow> {
        let judge = |added: Allowances| rows(observed, &self.cases, added, self.threshold);
        match &self.against {
            Against::Tracer(_) => judge(None),
            Against::Budget(budget) => judge(Some(&budget.added)),
            Against::Itself => judge(Some(&measured_allowances(observed, &self.cases))),
        }
    }

    /// The verdict on the observations, with the names of the baseline and the candidate.
    pub fn report(
        &self,
        observations: &[Observation],

        [against, candidate]: [String; 2],
        unit: Unit,
    ) -> GateReport {
        let rows = self.rows(Observed(observations));
        let tracers = Observed(observations).tracers();
        let (canary, evidence) = match tracers.iter().find(|row| row.tracer == CANDIDATE) {
            Some(row) if row.attached => (Verdict::Pass, row.evidence.as_str()),
            Some(row) => (Verdict::Fail, row.evidence.as_str()),
            None => (Verdict::Inconclusive, "it never finished a turn"),
        };
        let turns = |case: &Case| Observed(observations).samples(*case, Some(CANDIDATE)).len();
        GateReport {
            verdict: overall(&rows).max(canary),
            against,
            candidate,
            threshold: self.threshold,
            unit,
            rounds: self.cases.iter().map(turns).max().unwrap_or(0),
            canary,
            canary_evidence: evidence.to_owned(),
            rows,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::overhead::summary::tests::turn;

    fn verdict(untraced: u64, candidate: u64, budget: f64, rounds: usize) -> Verdict {
        let case = "alloc_pd".parse().unwrap();
        let round = |n| {
            [
                turn(n, None, untraced, true),
                turn(n, Some(CANDIDATE), candidate, true),
            ]
        };
        let seen: Vec<_> = (0..rounds).flat_map(round).flatten().collect();
        let added = BTreeMap::from([(case, budget)]);
        overall(&rows(Observed(&seen), &[case], Some(&added), 0.01))
    }

    #[test]
    fn the_threshold_is_a_share_of_the_whole_cost() {
        assert_eq!(verdict(9_700, 10_090, 300.0, 3), Verdict::Pass);
        assert_eq!(verdict(9_700, 10_100, 300.0, 3), Verdict::Inconclusive);
        assert_eq!(verdict(9_700, 10_110, 300.0, 3), Verdict::Fail);
        assert_eq!(verdict(9_700, 10_000, 300.0, 2), Verdict::Inconclusive);
    }

    #[test]
    fn a_budget_outlives_a_change_in_what_the_kernel_costs() {
        assert_eq!(verdict(12_000, 12_300, 300.0, 3), Verdict::Pass);
        assert_eq!(verdict(8_000, 8_447, 300.0, 3), Verdict::Fail);
    }
}
