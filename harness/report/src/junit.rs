//! A result as JUnit XML: a test case for each scenario, defect and row of the gate.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use rdmalab_protocol::{Context, Result, Verdict};
use rdmalab_suites::result::Report;

use crate::checks;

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
    let mut suite = TestSuite::new(in_xml(&checks::suite_name(report)));
    suite.add_test_cases(
        checks::of(report)
            .iter()
            .map(|(name, verdict, why)| case(name, *verdict, why)),
    );
    suite
}
