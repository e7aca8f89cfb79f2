//! What a sweep prints.

use std::path::Path;

use rdmalab_protocol::{Folder, Result, Verdict};
use rdmalab_suites::{
    result::{Report, sweep::Finding},
    sweep::{entry::Start, journal::Journal, judge, save::save},
    text::printable,
};

use crate::ending::{print_result, same_command};

/// Findings that do not fail the verdict are listed in a line each, up to so many.
const BRIEF_FINDINGS: usize = 15;
const TEXT_LINES: usize = 6;

/// Judges the journal, saves and prints the result, and gives its exit code. `ending` may have cut it short.
pub fn conclude(journal: &Journal, ending: &Result<()>, folder: &Folder) -> Result<u8> {
    let mut report = judge::report(journal);
    ending.as_ref().err().inspect(|error| report.stop(error));
    save(&report, folder)?;
    print(&report, &journal.start, folder.path());
    Ok(report.verdict.exit_code())
}

fn print(report: &Report, start: &Start, folder: &Path) {
    let Some(sweep) = &report.sweep else { return };
    print!("{}", rdmalab_report::sweep::coverage_text(report));
    let notes = [
        ("not applicable", &sweep.inapplicable),
        ("skipped", &sweep.skipped),
        ("did not recur alone", &sweep.unconfirmed),
    ];
    for (label, lines) in notes {
        lines
            .iter()
            .for_each(|line| println!("{label}: {}", printable(line)));
    }
    for waiver in &start.waivers {
        if sweep.shard.is_none() && !report.findings.iter().any(|found| waiver.covers(found)) {
            println!("a waiver covers nothing: {}", printable(&waiver.reason));
        }
    }
    let (failing, others): (Vec<_>, Vec<_>) = report
        .findings
        .iter()
        .partition(|finding| finding.fails(start.strict));
    if !others.is_empty() {
        println!("\nWaived, or seen only when a whole function is skipped:");
    }
    for finding in others.iter().take(BRIEF_FINDINGS) {
        println!("  {}", line(finding));
    }
    if others.len() > BRIEF_FINDINGS {
        println!("  and {} more", others.len() - BRIEF_FINDINGS);
    }
    for finding in &failing {
        print_finding(finding, folder, &start.options);
    }
    if report.verdict == Verdict::Inconclusive {
        for doubt in &sweep.doubts {
            println!("the sweep {}", printable(doubt));
        }
        println!("replay: {}", same_command());
    }
    let untried = (sweep.untried > 0).then(|| format!(", {} cases not tried", sweep.untried));
    let (count, others, untried) = (failing.len(), others.len(), untried.unwrap_or_default());
    let exits = sweep
        .exits
        .as_ref()
        .map(|exits| format!("; it reached {exits}"))
        .unwrap_or_default();
    println!();
    print_result(
        report,
        &format!(
            "{count} findings fail the verdict; {others} more are waived, or may be artefacts of injection{untried}{exits}"
        ),
        folder,
    );
}

pub fn line(finding: &Finding) -> String {
    let verb = finding.verb.as_ref().map(|verb| format!(" in {verb}"));
    let waived = finding
        .waived
        .as_ref()
        .map(|why| format!("; waived: {why}"));
    printable(&format!(
        "{}{}: {} [{}]{}",
        finding.kind,
        verb.unwrap_or_default(),
        finding.headline(),
        finding.case,
        waived.unwrap_or_default()
    ))
}

pub fn print_finding(finding: &Finding, folder: &Path, options: &[String]) {
    println!("\n{}", line(finding));
    let is_telling = |line: &&str| line.contains(".c:") || !line.contains("+0x");
    for line in finding.text.lines().filter(is_telling).take(TEXT_LINES) {
        println!("    {}", printable(line.trim()));
    }
    let file = folder.join(&finding.scenario).display().to_string();
    let words = ["rdmalab", "run", &file]
        .into_iter()
        .chain(options.iter().map(String::as_str));
    println!("  replay: {}", shell_words::join(words));
}
