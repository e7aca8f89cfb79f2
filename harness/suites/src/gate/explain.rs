//! What a gate's verdict means for the reviewer of a change: what got worse, where, and what to do.

use itertools::Itertools;
use rdmalab_protocol::Verdict;

use super::wording::some_of;
use crate::result::{
    AbilityCheck, GateCheck, GateReport, GateRow, HookChange, HookKind, Measure, Unit,
};

const HOOKS_SHOWN: usize = 4;

/// One thing that got worse.
pub struct Regression {
    /// A workload, or a side of the whole tracer.
    pub subject: String,
    /// How far each measure rose.
    pub changes: Vec<String>,
    /// The hooks that got costlier.
    pub places: Vec<String>,
}

impl Regression {
    fn of(subject: &str, change: String) -> Self {
        Self {
            subject: subject.into(),
            changes: vec![change],
            places: Vec::new(),
        }
    }
}

fn failed(checks: &[GateCheck]) -> impl Iterator<Item = &GateCheck> {
    checks.iter().filter(|check| check.verdict == Verdict::Fail)
}

fn losses(gate: &GateReport) -> impl Iterator<Item = &AbilityCheck> {
    let abilities = gate
        .accuracy
        .iter()
        .flat_map(|accuracy| &accuracy.abilities);
    abilities.filter(|check| !check.lost.is_empty())
}

/// What the tracer no longer does, then its footprint, then the workloads from the worst down.
pub fn regressions(gate: &GateReport) -> Vec<Regression> {
    let canary = (gate.canary == Verdict::Fail)
        .then(|| Regression::of("the canary", gate.canary_evidence.clone()));
    let lost =
        losses(gate).map(|check| Regression::of(check.ability.label(), describe_ability(check)));
    let footprint = failed(&gate.tracer)
        .map(|check| Regression::of(check.measure.label(), check.describe(gate.unit)));
    let severity = |row: &GateRow| {
        failed(&row.checks)
            .map(GateCheck::severity)
            .fold(0.0, f64::max)
    };
    let rows = gate.rows.iter().filter(|row| row.verdict == Verdict::Fail);
    let rows = rows
        .sorted_by(|a, b| severity(b).total_cmp(&severity(a)))
        .map(|row| Regression {
            subject: row.workload.clone(),
            changes: describe_row(row, gate.unit),
            places: (row.hooks.iter().take(HOOKS_SHOWN))
                .map(|hook| describe_hook(hook, gate.unit))
                .collect(),
        });
    canary
        .into_iter()
        .chain(lost)
        .chain(footprint)
        .chain(rows)
        .collect()
}

/// The checks that gave the row its verdict. A result of release 0.1.0 has only the median.
pub fn describe_row(row: &GateRow, unit: Unit) -> Vec<String> {
    match row.change.filter(|_| row.checks.is_empty()) {
        Some(change) => vec![format!(
            "median from {:.0} to {:.0} {unit}",
            change.baseline_p50, change.candidate_p50
        )],
        None => {
            let chosen = row
                .checks
                .iter()
                .filter(|check| check.verdict == row.verdict);
            chosen.map(|check| check.describe(unit)).collect()
        }
    }
}

/// As in "lost in 2 of 30 scenarios: natural/cq_in_use, natural/pd_in_use".
pub fn describe_ability(check: &AbilityCheck) -> String {
    let part = |how, names: &[String]| {
        format!(
            "{how} in {} of {} scenarios: {}",
            names.len(),
            check.scenarios,
            some_of(names)
        )
    };
    match check.verdict() {
        Verdict::Fail => part("lost", &check.lost),
        Verdict::Inconclusive => part("not tried", &check.untried),
        Verdict::Pass => format!("kept in all {} scenarios", check.scenarios),
    }
}

fn describe_hook(hook: &HookChange, unit: Unit) -> String {
    let (name, from, to) = (&hook.name, hook.baseline, hook.candidate);
    match hook.kind {
        HookKind::Program if name.is_empty() => {
            format!("BPF programs with no name, from {from:.0} to {to:.0} {unit}")
        }
        HookKind::Program => format!("BPF program {name}, from {from:.0} to {to:.0} {unit}"),
        HookKind::Kprobes => format!("kprobes in {name}, from {from:.2} to {to:.2} hits"),
    }
}

/// What to do about a gate that has not passed.
pub fn advice(gate: &GateReport) -> Vec<String> {
    let mut steps = Vec::new();
    if gate.canary == Verdict::Fail {
        return vec!["Make the tracer print an incident for each failed call, and run until it is interrupted.".into()];
    }
    if let Some(scenario) = losses(gate).flat_map(|check| &check.lost).next() {
        steps.push(format!("To see what the tracer now says, give `rdmalab run {scenario}` this gate's --tracer and target."));
    }
    if failed(&gate.tracer).next().is_some() {
        steps.push("Look at all of the tracer's processes, threads and BPF maps: a wrapper's and a helper's count too.".into());
    }
    let checks = || gate.rows.iter().flat_map(|row| failed(&row.checks));
    if checks().any(|check| check.measure == Measure::LoadCpu) {
        steps.push("The tracer's processes do more for each operation: look at what its hooks send to user space.".into());
    }
    if checks().any(|check| check.measure != Measure::LoadCpu) {
        steps.push("Take the added work off the path of these operations. `rdmalab gate WORKLOAD` checks one of them again.".into());
    }
    steps.extend(match gate.verdict {
        Verdict::Fail if gate.has_budget => Some(format!(
            "If the change is meant, run the gate with --update-budget, and commit {}.",
            gate.against
        )),
        Verdict::Inconclusive => Some(
            "If an interval still spans its limit, allow more rounds with --max-rounds.".into(),
        ),
        _ => None,
    });
    steps
}

/// What a reader should know whatever the verdict.
pub fn notes(gate: &GateReport) -> Vec<String> {
    // A rise back to the budget would then be more than twice what the gate means to allow.
    let is_slack = |check: &&GateCheck| {
        gate.has_budget && check.verdict == Verdict::Pass && check.severity() < -2.0
    };
    let of_tracer = gate
        .tracer
        .iter()
        .filter(is_slack)
        .map(|check| check.measure.label().to_owned());
    let rows = gate
        .rows
        .iter()
        .filter(|row| row.checks.iter().any(|check| is_slack(&check)));
    let slack = Vec::from_iter(of_tracer.chain(rows.map(|row| row.workload.clone())));
    let request = (!slack.is_empty() && gate.verdict != Verdict::Fail).then(|| {
        format!("Far below the budget: {}. Write a new one with --update-budget, or these can rise again unseen.", some_of(&slack))
    });
    let undecided = gate
        .rows
        .iter()
        .filter(|row| row.verdict == Verdict::Inconclusive)
        .count();
    let cut_short = (gate.verdict == Verdict::Fail && undecided > 0).then(|| {
        format!("The gate had failed, so it left {undecided} of the workloads undecided.")
    });
    request
        .into_iter()
        .chain(cut_short)
        .chain(gate.not_judged.iter().cloned())
        .collect()
}

/// The reason for a gate's verdict, in a line.
pub fn outcome(gate: &GateReport) -> String {
    match (gate.verdict, gate.canary) {
        (Verdict::Pass, _) => "every check is within its limit".into(),
        (_, Verdict::Fail) => "the candidate missed its canary".into(),
        (Verdict::Fail, _) => {
            let subjects = regressions(gate)
                .into_iter()
                .map(|regression| regression.subject);
            format!("worse: {}", some_of(&Vec::from_iter(subjects)))
        }
        (Verdict::Inconclusive, _) => {
            let is_open = |verdict| verdict == Verdict::Inconclusive;
            let rows = gate
                .rows
                .iter()
                .filter(|row| is_open(row.verdict))
                .map(|row| row.workload.clone());
            let tracer = gate
                .tracer
                .iter()
                .filter(|check| is_open(check.verdict))
                .map(|check| check.measure.label().into());
            let accuracy = gate
                .accuracy
                .iter()
                .filter(|found| is_open(found.verdict))
                .map(|_| "accuracy".into());
            format!(
                "undecided: {}",
                some_of(&Vec::from_iter(accuracy.chain(tracer).chain(rows)))
            )
        }
    }
}
