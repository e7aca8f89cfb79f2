//! A result as JUnit XML: a test case for each scenario, finding and row of the gate.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::{
    error::{Context, Result, Verdict},
    result::Report,
};

/// What is inconclusive is an error and not a skipped test, which CI servers show as a success.
pub fn case(name: &str, verdict: Verdict, message: &str) -> TestCase {
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    status.set_type(verdict.to_string()).set_message(message);
    let mut case = TestCase::new(name, status);
    case.set_classname("rdmalab").set_system_out(message);
    case
}

pub fn xml(report: &Report) -> Result<String> {
    let mut whole = quick_junit::Report::new("rdmalab");
    whole.add_test_suites(
        [Some(report), report.peer.as_deref()]
            .into_iter()
            .flatten()
            .map(suite),
    );
    whole.to_string().or_cannot_run("write JUnit")
}

fn suite(report: &Report) -> TestSuite {
    let environment = &report.environment;
    let mut suite = TestSuite::new(format!(
        "{} on {}",
        environment.provider, environment.hardware.host
    ));
    // So that the file fails whenever the run did, whatever the reason.
    suite.add_test_case(case(
        "verdict",
        report.verdict,
        report.stopped.as_deref().unwrap_or(""),
    ));
    for scenario in report
        .accuracy
        .iter()
        .flat_map(|accuracy| &accuracy.scenarios)
    {
        let notes: Vec<_> = scenario
            .notes
            .iter()
            .map(|note| note.text.as_str())
            .collect();
        suite.add_test_case(case(&scenario.name, scenario.verdict, &notes.join("\n")));
    }
    for row in report
        .overhead_details
        .gate
        .iter()
        .flat_map(|gate| &gate.rows)
    {
        let change = row
            .change
            .map(|change| format!("{:+.2}%", change.share * 100.0));
        suite.add_test_case(case(
            &row.workload,
            row.verdict,
            &change.unwrap_or_default(),
        ));
    }
    for finding in report
        .findings
        .iter()
        .filter(|finding| finding.fails(false))
    {
        let text = format!("{}\n{}", finding.headline(), finding.text);
        suite.add_test_case(case(
            &format!("{}: {}", finding.kind, finding.case),
            Verdict::Fail,
            &text,
        ));
    }
    suite
}
