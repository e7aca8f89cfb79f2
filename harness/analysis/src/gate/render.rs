//! The gate's report, for a terminal.

use rdmalab_protocol::Verdict;

use crate::{
    overhead::measured::percent,
    result::{GateReport, GateRow},
    text::{printable, table},
};

const HEADER: [&str; 6] = [
    "workload",
    "verdict",
    "baseline",
    "candidate",
    "change",
    "interval",
];

fn cells(row: &GateRow) -> [String; 6] {
    let [baseline, candidate, share, interval] = match row.change {
        Some(change) => [
            format!("{:.0}", change.baseline_p50),
            format!("{:.0}", change.candidate_p50),
            percent(change.share),
            change.interval.map(percent).join(" to "),
        ],
        None => ["-"; 4].map(String::from),
    };
    let verdict = row.verdict.to_string();
    [
        row.workload.clone(),
        verdict,
        baseline,
        candidate,
        share,
        interval,
    ]
}

/// The table of a gate's rows.
pub fn text(gate: &GateReport) -> String {
    format!(
        "Median {} per operation, over {} paired rounds. The threshold is {}.\n{}\ncandidate: {}",
        gate.unit,
        gate.rounds,
        percent(gate.threshold),
        table(HEADER, 2, gate.rows.iter().map(cells)),
        printable(&gate.canary_evidence)
    )
}

/// The reason for a gate's verdict, in words.
pub fn outcome(gate: &GateReport) -> String {
    let rows = gate.rows.iter().filter(|row| row.verdict == gate.verdict);
    let names = Vec::from_iter(rows.map(|row| row.workload.as_str())).join(", ");
    match (gate.verdict, gate.canary) {
        (Verdict::Pass, _) => "every workload is within the threshold".into(),
        (_, Verdict::Fail) => "the candidate missed its canary".into(),
        (Verdict::Fail, _) => format!("over the threshold: {names}"),
        (Verdict::Inconclusive, _) => format!("undecided: {names}"),
    }
}
