//! A result as a list of checks, for the formats that CI servers read.

use rdmalab_protocol::Verdict;
use rdmalab_suites::{result::Report, sweep::defects};

/// A name, a verdict, and the reason for it.
pub(crate) type Check = (String, Verdict, String);

/// One for each scenario, each row of the gate, and each defect that fails the verdict.
pub(crate) fn of(report: &Report) -> Vec<Check> {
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
    let failing = defects::group(&report.findings)
        .into_iter()
        .filter(|defect| defect.fails(report.strict));
    checks.extend(failing.map(|defect| {
        let found = defect.lead();
        (
            format!("{}: {}", found.kind, found.case),
            Verdict::Fail,
            format!("{}\n{}", found.headline(), found.text),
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
    checks
}

/// The name of all the checks of one host.
pub(crate) fn suite_name(report: &Report) -> String {
    let (provider, hardware) = (report.environment.provider, &report.environment.hardware);
    let model = if hardware.device_model {
        " (firmware model)"
    } else {
        ""
    };
    format!("{provider}{model} on {}", hardware.host)
}
