//! The gate's decision, as a function of what was observed.

use std::collections::BTreeMap;

use rdmalab_protocol::{Verdict, overhead::Case};

use crate::{
    overhead::{stats, stats::SequentialTest, summary::Observed},
    result::{Change, GateRow},
};

pub const BASELINE: &str = "baseline";
pub const CANDIDATE: &str = "candidate";

/// What each case's budget is, or none to compare with the baseline tracer.
pub type Allowances<'a> = Option<&'a BTreeMap<Case, f64>>;

pub fn rows(observed: Observed, cases: &[Case], added: Allowances, threshold: f64) -> Vec<GateRow> {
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

pub fn overall(rows: &[GateRow]) -> Verdict {
    rows.iter()
        .map(|row| row.verdict)
        .max()
        .unwrap_or(Verdict::Inconclusive)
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
