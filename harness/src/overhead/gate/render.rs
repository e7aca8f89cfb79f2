//! The gate's report, for a terminal, a merge request and a CI server.

use quick_junit::{Report, TestSuite};

use crate::{
    cli::table::table,
    error::{Context, Result},
    overhead::{
        measured::percent,
        rows::{GateReport, GateRow},
    },
    report::{junit::case, plain::literal},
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

fn method(gate: &GateReport) -> String {
    let (unit, rounds, threshold) = (gate.unit, gate.rounds, percent(gate.threshold));
    format!(
        "Median {unit} per operation, over {rounds} paired rounds. The threshold is {threshold}."
    )
}

pub fn text(gate: &GateReport) -> String {
    let table = table(HEADER, 2, gate.rows.iter().map(cells));
    format!(
        "{}\n{table}\ncandidate: {}",
        method(gate),
        gate.canary_evidence
    )
}

pub fn markdown(gate: &GateReport) -> String {
    let line = |cells: [String; 6]| format!("| {} |\n", cells.join(" | "));
    let rows: String = (gate
        .rows
        .iter()
        .map(|row| line(cells(row).map(|c| literal(&c)))))
    .collect();
    format!(
        "## Overhead gate: {}\n\n- Candidate: {}\n- Against: {}\n- Canary: {}\n\n{}\n\n\
         {}| --- | --- | --: | --: | --: | --: |\n{rows}",
        gate.verdict,
        literal(&gate.candidate),
        literal(&gate.against),
        literal(&gate.canary_evidence),
        method(gate),
        line(HEADER.map(String::from)),
    )
}

pub fn junit(gate: &GateReport) -> Result<String> {
    let mut suite = TestSuite::new("overhead");
    suite.add_test_case(case("canary", gate.canary, &gate.canary_evidence));
    for row in &gate.rows {
        let [_, _, baseline, candidate, share, interval] = cells(row);
        let message = match row.change {
            Some(_) => format!(
                "{baseline} to {candidate}: {share} ({interval}). {}",
                method(gate)
            ),
            None => "not measured".into(),
        };
        suite.add_test_case(case(&row.workload, row.verdict, &message));
    }
    let mut report = Report::new("rdmalab gate");
    report.add_test_suite(suite);
    report.to_string().or_cannot_run("write the JUnit report")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{error::Verdict, overhead::rows::Unit};

    #[test]
    fn users_text_stays_text_and_inconclusive_is_no_success() {
        let gate = GateReport {
            verdict: Verdict::Fail,
            against: "old".into(),
            candidate: "new <img> | [a](b)\n# x".into(),
            threshold: 0.01,
            unit: Unit::Instructions,
            rounds: 0,
            canary: Verdict::Fail,
            canary_evidence: "it ended early: <b>\u{1}".into(),
            rows: vec![GateRow {
                workload: "reg_mr".into(),
                verdict: Verdict::Inconclusive,
                change: None,
            }],
        };
        assert!(markdown(&gate).contains(r"new \<img\> \| \[a\]\(b\) \# x"));
        let xml = junit(&gate).unwrap();
        assert!(
            xml.contains(r#"failures="1""#) && xml.contains(r#"errors="1""#),
            "{xml}"
        );
        assert!(!xml.contains("<b>") && !xml.contains('\u{1}'), "{xml}");
    }
}
