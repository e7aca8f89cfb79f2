//! `rdmalab compare`.

use std::path::{Path, PathBuf};

use rdmalab_protocol::{Folder, Result, Verdict, bad_input};
use rdmalab_suites::{
    result::{Report, sweep::Sweep},
    sweep::{
        compare::regressions,
        defects::{self, Group},
        save, waiver,
    },
    text::printable,
};

use super::summary;
use crate::ending::print_result;

/// The options of `rdmalab compare`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rdmalab compare old new --waivers known.toml")]
pub struct Args {
    /// The result folder of the earlier release's sweep
    old: PathBuf,
    /// The result folder of the sweep of the release that is to be judged
    new: PathBuf,
    /// Also count as regressions the new findings that show only when a whole function is skipped
    #[arg(long)]
    strict: bool,
    /// A file of known findings that are accepted, each with a reason
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    /// Where results go [default: rdmalab-out/compare-N]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

impl Args {
    /// Runs the command, and gives its exit code.
    pub fn run(self) -> Result<u8> {
        let waivers = waiver::read(self.waivers.as_deref())?;
        let ((old, old_sweep), (new, new_sweep)) = (read(&self.old)?, read(&self.new)?);
        let (was, is) = (old.environment.provider, new.environment.provider);
        if was != is {
            return bad_input!(
                "these are sweeps of two drivers, {was} and {is}, not of two releases of one"
            );
        }
        let report = regressions(
            (&old, &old_sweep),
            (&new, &new_sweep),
            &waivers,
            self.strict,
        );
        let verdict = report.verdict;
        let comparison = report.comparison.as_ref().expect("it is a comparison");
        let folder = Folder::choose(self.out.as_deref(), "compare")?;
        save::save(&report, &folder)?;

        for doubt in &comparison.doubts {
            println!("{}\n", printable(doubt));
        }
        print!("{}", rdmalab_report::sweep::comparison_text(comparison));
        for (label, findings) in [
            ("fixed", &comparison.fixed),
            ("not tried again", &comparison.untried),
        ] {
            for defect in defects::group(findings) {
                println!("{label}: {}", summary::line(defect.lead()));
            }
        }
        let (regressions, _) = summary::print_defects(&report, folder.path());
        let fixed = defects::group(&comparison.fixed).len();
        let is_old = |defect: &&Group| {
            !report
                .findings
                .iter()
                .any(|new| defect.lead().case == new.case && defect.lead().what == new.what)
        };
        let unchanged = defects::group(&new.findings).iter().filter(is_old).count();
        println!();
        let what = match comparison.doubts.first() {
            Some(doubt) if verdict == Verdict::Inconclusive => printable(doubt),
            _ => format!("{regressions} regressions, {fixed} fixed, {unchanged} as before"),
        };
        print_result(&report, &what, folder.path());
        Ok(verdict.exit_code())
    }
}

fn read(folder: &Path) -> Result<(Report, Sweep)> {
    let mut report = Report::read(folder)?;
    match report.sweep.take() {
        Some(sweep) => Ok((report, sweep)),
        None => bad_input!(
            "{} is not the result of a sweep; `rdmalab gate --baseline` compares tracers",
            folder.display()
        ),
    }
}
