//! The rows of the gate's tables.

use rdmalab_suites::{
    result::{GateCheck, GateReport, GateRow, Measure},
    text::{printable, signed_percent},
};

/// The columns of [`workloads`].
pub(crate) const WORKLOAD_COLUMNS: [&str; 11] = [
    "workload",
    "verdict",
    "baseline",
    "candidate",
    "change",
    "interval",
    "mean",
    "p99.5",
    "own cost",
    "BPF time",
    "CPU",
];
/// The columns of [`whole_tracer`].
pub(crate) const TRACER_COLUMNS: [&str; 6] = [
    "the whole tracer",
    "verdict",
    "baseline",
    "candidate",
    "limit",
    "note",
];

/// What the table of workloads holds.
pub(crate) fn caption(gate: &GateReport) -> String {
    format!(
        "Median {} per operation, in paired rounds (up to {}), with a threshold of {}. The last five columns are changes too.",
        gate.unit,
        gate.rounds,
        signed_percent(gate.threshold)
    )
}

/// A row for each workload.
pub(crate) fn workloads(gate: &GateReport) -> impl Iterator<Item = [String; 11]> {
    gate.rows.iter().map(|row: &GateRow| {
        let of = |measure, show: fn(&GateCheck) -> Option<String>| {
            let check = row.checks.iter().find(|check| check.measure == measure);
            check.and_then(show).unwrap_or("-".into())
        };
        let [baseline, candidate, share, interval] = match row.change {
            Some(change) => [
                format!("{:.0}", change.baseline_p50),
                format!("{:.0}", change.candidate_p50),
                signed_percent(change.share),
                change.interval.map(signed_percent).join(" to "),
            ],
            None => [
                of(Measure::Median, |check| {
                    Some(format!("{:.0}", check.baseline))
                }),
                of(Measure::Median, |check| {
                    Some(format!("{:.0}", check.candidate))
                }),
                of(Measure::Median, |check| check.share().map(signed_percent)),
                "-".into(),
            ],
        };
        let [mean, tail] = [Measure::Mean, Measure::Tail]
            .map(|measure| of(measure, |check| check.share().map(signed_percent)));
        let [own, bpf, cpu] = [Measure::OwnCost, Measure::Bpf, Measure::LoadCpu].map(|measure| {
            of(measure, |check| {
                Some(format!(
                    "{:+}",
                    (check.candidate - check.baseline).round() as i64
                ))
            })
        });
        [
            row.workload.clone(),
            row.verdict.to_string(),
            baseline,
            candidate,
            share,
            interval,
            mean,
            tail,
            own,
            bpf,
            cpu,
        ]
    })
}

/// A row for each check that is of no one workload.
pub(crate) fn whole_tracer(gate: &GateReport) -> impl Iterator<Item = [String; 6]> {
    let footprint = gate.tracer.iter().map(|check| {
        let measure = check.measure;
        let [baseline, candidate, limit] = [
            check.baseline,
            check.candidate,
            check.baseline + check.allowed,
        ]
        .map(|value| measure.figure(value));
        [
            measure.label().into(),
            check.verdict.to_string(),
            baseline,
            candidate,
            limit,
            measure.unit(gate.unit),
        ]
    });
    let abilities = gate
        .accuracy
        .iter()
        .flat_map(|accuracy| &accuracy.abilities)
        .map(|check| {
            let kept = check
                .scenarios
                .saturating_sub(check.lost.len() + check.untried.len());
            let [all, kept] = [check.scenarios, kept].map(|count| count.to_string());
            [
                check.ability.label().into(),
                check.verdict().to_string(),
                all.clone(),
                kept,
                all,
                "scenarios".into(),
            ]
        });
    let blank = String::new;
    let canary = [
        "canary".into(),
        gate.canary.to_string(),
        blank(),
        blank(),
        blank(),
        printable(&gate.canary_evidence),
    ];
    footprint.chain(abilities).chain([canary])
}
