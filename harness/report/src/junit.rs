//! A result as JUnit XML: a test case for each scenario, finding and row of the gate.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use rdmalab_protocol::{Context, Result, Verdict};
use rdmalab_suites::result::Report;

/// What is inconclusive is an error and not a skipped test, which CI servers show as a success.
fn case(name: &str, verdict: Verdict, message: &str) -> TestCase {
    let (name, message) = (in_xml(name), &in_xml(message));
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    // XML turns an attribute's line breaks into spaces.
    let first_line = message.lines().next().unwrap_or_default();
    status.set_type(verdict.to_string());
    status.set_message(first_line).set_description(message);
    let mut case = TestCase::new(name, status);
    case.set_classname("rdmalab").set_system_out(message);
    case
}

/// XML has no such characters, and quick-junit takes out only the control characters.
fn in_xml(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// The result as one JUnit file.
pub fn xml(report: &Report) -> Result<String> {
    let mut whole = quick_junit::Report::new("rdmalab");
    whole.add_test_suites(
        [Some(report), report.peer.as_deref()]
            .into_iter()
            .flatten()
            .map(suite),
    );
    whole.to_string().or_cannot_run("cannot write JUnit")
}

fn suite(report: &Report) -> TestSuite {
    let scenarios = report.accuracy.iter().flat_map(|score| &score.scenarios);
    let mut checks = Vec::from_iter(scenarios.map(|scenario| {
        let notes = Vec::from_iter(scenario.notes.iter().map(|note| note.text.as_str()));
        (scenario.name.clone(), scenario.verdict, notes.join("\n"))
    }));
    checks.extend(
        report
            .overhead_details
            .gate
            .iter()
            .flat_map(super::gate::checks),
    );
    let findings = report
        .findings
        .iter()
        .filter(|found| found.fails(report.strict));
    checks.extend(findings.map(|found| {
        let text = format!("{}\n{}", found.headline(), found.text);
        (
            format!("{}: {}", found.kind, found.case),
            Verdict::Fail,
            text,
        )
    }));
    // So that the file fails whenever the run did, whatever the reason.
    if report.stopped.is_some() || checks.iter().all(|check| check.1 != report.verdict) {
        let sweep =
            (report.sweep.iter()).flat_map(|sweep| sweep.skipped.iter().chain(&sweep.doubts));
        let comparison = report.comparison.iter().flat_map(|both| &both.doubts);
        let why = Vec::from_iter(
            report
                .stopped
                .iter()
                .chain(sweep)
                .chain(comparison)
                .cloned(),
        );
        checks.push(("verdict".into(), report.verdict, why.join("\n")));
    }
    let provider = report.environment.provider;
    let host = &report.environment.hardware.host;
    let model = if report.environment.hardware.device_model {
        " (firmware model)"
    } else {
        ""
    };
    let mut suite = TestSuite::new(in_xml(&format!("{provider}{model} on {host}")));
    suite.add_test_cases(
        checks
            .iter()
            .map(|(name, verdict, why)| case(name, *verdict, why)),
    );
    suite
}
