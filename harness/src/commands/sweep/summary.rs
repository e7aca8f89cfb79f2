//! What a sweep prints.

use std::path::Path;

use rdmalab_protocol::{Folder, Result, Verdict};
use rdmalab_report::defects::{HEADINGS, needs, title};
use rdmalab_suites::{
    result::{Report, sweep::Finding},
    sweep::{
        defects::{self, Group},
        entry::Start,
        journal::Journal,
        judge,
        save::save,
    },
    text::printable,
};

use crate::ending::{print_result, same_command};

/// Defects that do not fail the verdict are listed in a line each, up to so many.
const BRIEF_DEFECTS: usize = 15;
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
    let (count, others) = print_defects(report, folder);
    if report.verdict == Verdict::Inconclusive {
        for doubt in &sweep.doubts {
            println!("the sweep {}", printable(doubt));
        }
        println!("replay: {}", same_command());
    }
    let untried = (sweep.untried > 0).then(|| format!(", {} cases not tried", sweep.untried));
    let untried = untried.unwrap_or_default();
    let exits = sweep
        .exits
        .as_ref()
        .map(|exits| format!("; it reached {exits}"))
        .unwrap_or_default();
    println!();
    print_result(
        report,
        &format!(
            "{count} defects fail the verdict; {others} more are waived, or may be artefacts of injection{untried}{exits}"
        ),
        folder,
    );
}

/// Lists the defects under their headings, the real ones last, where a terminal still shows them.
/// Gives how many fail the verdict, and how many do not.
pub fn print_defects(report: &Report, folder: &Path) -> (usize, usize) {
    let groups = defects::group(&report.findings);
    for (standing, _, heading) in HEADINGS.into_iter().rev() {
        let own = groups.iter().filter(|defect| defect.standing() == standing);
        let (failing, others): (Vec<_>, Vec<_>) =
            own.partition(|defect| defect.fails(report.strict));
        if failing.len() + others.len() > 0 {
            println!("\n{heading}:");
        }
        for defect in others.iter().take(BRIEF_DEFECTS) {
            println!("  {}", line(defect.lead()));
        }
        if others.len() > BRIEF_DEFECTS {
            println!("  and {} more", others.len() - BRIEF_DEFECTS);
        }
        failing
            .iter()
            .for_each(|defect| print_defect(defect, folder, &report.options));
    }
    let failing = groups
        .iter()
        .filter(|defect| defect.fails(report.strict))
        .count();
    (failing, groups.len() - failing)
}

pub fn line(finding: &Finding) -> String {
    let waived = finding
        .waived
        .as_ref()
        .map(|why| format!("; waived: {why}"));
    printable(&format!(
        "{} [{}]{}",
        title(finding),
        finding.case,
        waived.unwrap_or_default()
    ))
}

fn print_defect(defect: &Group, folder: &Path, options: &[String]) {
    let finding = defect.lead();
    println!("\n{}", line(finding));
    let is_telling = |line: &&str| line.contains(".c:") || !line.contains("+0x");
    for line in finding.text.lines().filter(is_telling).take(TEXT_LINES) {
        println!("    {}", printable(line.trim()));
    }
    println!(
        "  needs {}; cases that show it: {}",
        needs(finding),
        defect.cases()
    );
    let file = folder.join(&finding.scenario).display().to_string();
    let words = ["rdmalab", "run", &file]
        .into_iter()
        .chain(options.iter().map(String::as_str));
    println!("  replay: {}", shell_words::join(words));
}
