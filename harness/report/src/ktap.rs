//! A result as KTAP, the format of the kernel's own tests.

use rdmalab_protocol::Verdict;
use rdmalab_suites::{result::Report, text::printable};

use crate::checks;

/// The result as one KTAP document, with a nested test for each host.
pub fn text(report: &Report) -> String {
    let hosts = Vec::from_iter([Some(report), report.peer.as_deref()].into_iter().flatten());
    let mut lines = vec!["KTAP version 1".into(), format!("1..{}", hosts.len())];
    for (number, host) in (1..).zip(hosts) {
        let (name, checks) = (checks::suite_name(host), checks::of(host));
        let mut nested = vec![
            "KTAP version 1".into(),
            format!("# Subtest: {}", description(&name)),
            format!("1..{}", checks.len()),
        ];
        for (number, (name, verdict, why)) in (1..).zip(&checks) {
            nested.extend(why.lines().map(|line| format!("# {}", printable(line))));
            nested.push(outcome(number, name, *verdict));
        }
        lines.extend(nested.iter().map(|line| format!("  {line}")));
        lines.push(outcome(number, &name, host.verdict));
    }
    lines.join("\n") + "\n"
}

/// What is inconclusive is an error and not a skipped test, which parsers count as a success.
fn outcome(number: usize, name: &str, verdict: Verdict) -> String {
    let name = description(name);
    match verdict {
        Verdict::Pass => format!("ok {number} {name}"),
        Verdict::Fail => format!("not ok {number} {name}"),
        Verdict::Inconclusive => format!("not ok {number} {name} # ERROR inconclusive"),
    }
}

/// A `#` would start a directive, and KTAP has no escape for it.
fn description(name: &str) -> String {
    printable(&name.replace('#', "no. ").replace('\n', " "))
}
