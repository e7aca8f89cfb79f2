//! The gate's report, for a terminal, a merge request and a CI server.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::{
    cli::table::table,
    error::{Context, Result, Verdict},
    overhead::{
        measured::percent,
        rows::{GateReport, GateRow},
    },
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

/// Keeps users' text from being read as Markdown or HTML.
fn escape(text: &str) -> String {
    text.chars().fold(String::new(), |mut escaped, c| {
        if "\\`*_[]<>|&~#!$@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
        escaped
    })
}

pub fn markdown(gate: &GateReport) -> String {
    let line = |cells: [String; 6]| format!("| {} |\n", cells.join(" | "));
    let rows: String = (gate
        .rows
        .iter()
        .map(|row| line(cells(row).map(|c| escape(&c)))))
    .collect();
    format!(
        "## Overhead gate: {}\n\n- Candidate: {}\n- Against: {}\n- Canary: {}\n\n{}\n\n\
         {}| --- | --- | --: | --: | --: | --: |\n{rows}",
        gate.verdict,
        escape(&gate.candidate),
        escape(&gate.against),
        escape(&gate.canary_evidence),
        method(gate),
        line(HEADER.map(String::from)),
    )
}

/// What is inconclusive is an error, since CI servers show a skipped test as a success.
pub fn junit(gate: &GateReport) -> Result<String> {
    let case = |name: &str, verdict, message: String| {
        let mut status = match verdict {
            Verdict::Pass => TestCaseStatus::success(),
            Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
            Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        };
        status.set_type(verdict.to_string()).set_message(&*message);
        let mut case = TestCase::new(name, status);
        case.set_classname("rdmalab.gate").set_system_out(message);
        case
    };
    let mut suite = TestSuite::new("overhead");
    suite.add_test_case(case("canary", gate.canary, gate.canary_evidence.clone()));
    for row in &gate.rows {
        let [_, _, baseline, candidate, share, interval] = cells(row);
        let message = match row.change {
            Some(_) => format!(
                "{baseline} to {candidate}: {share} ({interval}). {}",
                method(gate)
            ),
            None => "not measured".into(),
        };
        suite.add_test_case(case(&row.workload, row.verdict, message));
    }
    let mut report = Report::new("rdmalab gate");
    report.add_test_suite(suite);
    report.to_string().or_cannot_run("write the JUnit report")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::overhead::rows::Unit;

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
        assert!(markdown(&gate).contains(r"new \<img\> \| \[a\](b) \# x"));
        let xml = junit(&gate).unwrap();
        assert!(
            xml.contains(r#"failures="1""#) && xml.contains(r#"errors="1""#),
            "{xml}"
        );
        assert!(!xml.contains("<b>") && !xml.contains('\u{1}'), "{xml}");
    }
}
