//! `rdmalab compare`.

use std::path::{Path, PathBuf};

use rdmalab_protocol::{Error, Folder, Result, Verdict};
use rdmalab_suites::{
    result::{Comparison, Report, Side, sweep::Sweep},
    sweep::{compare::regressions, save, waiver},
    text::{printable, table},
};

use super::summary;
use crate::ending::print_result;

/// Smaller changes of cost are left to `result.json`.
const COST_SHOWN: f64 = 0.05;

/// The options of `rdmalab compare`.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rdmalab compare old new --waivers known.toml")]
pub struct Args {
    /// The result folder of the earlier release's sweep
    old: PathBuf,
    /// That of the release to be judged
    new: PathBuf,
    /// New findings that come of skipping a function are regressions too
    #[arg(long)]
    strict: bool,
    /// Known findings, each with a reason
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
            return Err(Error::BadInput(format!(
                "these are sweeps of two drivers, {was} and {is}, not of two releases of one"
            )));
        }
        let report = regressions(
            (&old, &old_sweep),
            (&new, &new_sweep),
            &waivers,
            self.strict,
        );
        let (verdict, comparison) = (
            report.verdict,
            report.comparison.as_ref().expect("it is a comparison"),
        );
        let folder = Folder::choose(self.out.as_deref(), "compare")?;
        save::save(&report, &folder)?;

        for doubt in &comparison.doubts {
            println!("{}\n", printable(doubt));
        }
        print_figures(comparison);
        for (label, findings) in [
            ("fixed", &comparison.fixed),
            ("not tried again", &comparison.untried),
        ] {
            findings
                .iter()
                .for_each(|finding| println!("{label}: {}", summary::line(finding)));
        }
        let (failing, others): (Vec<_>, Vec<_>) = report
            .findings
            .iter()
            .partition(|finding| finding.fails(self.strict));
        for finding in others {
            println!("new, and no regression: {}", summary::line(finding));
        }
        let regressions = failing.len();
        for finding in failing {
            summary::print_finding(finding, folder.path(), &report.options);
        }
        let (fixed, unchanged) = (comparison.fixed.len(), comparison.unchanged);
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
        None => Err(Error::BadInput(format!(
            "{} is not the result of a sweep; `rdmalab gate --baseline` compares tracers",
            folder.display()
        ))),
    }
}

fn print_figures(comparison: &Comparison) {
    let row = |(name, side): (&str, &Side)| {
        let [found, fired, absorbed, unreachable, findings] = [
            side.found,
            side.fired,
            side.absorbed,
            side.unreachable,
            side.findings,
        ]
        .map(|n| n.to_string());
        [
            name.into(),
            side.kernel.clone(),
            found,
            fired,
            absorbed,
            unreachable,
            findings,
        ]
    };
    let header = [
        "",
        "kernel",
        "sites",
        "fired",
        "absorbed",
        "unreachable",
        "findings",
    ];
    println!(
        "{}",
        table(
            header,
            2,
            [("old", &comparison.old), ("new", &comparison.new)].map(row)
        )
    );
    println!("\n{} faults were made in both.", comparison.compared);
    if let Some(([was, of_old], [is, of_new])) = comparison.old.exits.zip(comparison.new.exits) {
        println!("Error exits reached: {was} of {of_old} before, and {is} of {of_new} now.");
    }
    for (function, [[was, of_old], [is, of_new]]) in &comparison.exits {
        if of_new.saturating_sub(*is) > of_old.saturating_sub(*was) {
            println!(
                "  {}: {was} of {of_old} before, and only {is} of {of_new} now",
                printable(function)
            );
        }
    }
    let costs = comparison
        .costs
        .iter()
        .filter(|(_, cost)| cost.change().abs() >= COST_SHOWN);
    let rows: Vec<_> = costs
        .map(|(verb, cost)| {
            let change = format!("{:+.0}%", cost.change() * 100.0);
            [
                verb.clone(),
                cost.old.to_string(),
                cost.new.to_string(),
                change,
            ]
        })
        .collect();
    println!(
        "{} of {} verbs changed their cost by {:.0}% or more, in {}.",
        rows.len(),
        comparison.costs.len(),
        COST_SHOWN * 100.0,
        comparison.unit
    );
    if !rows.is_empty() {
        println!("{}", table(["verb", "old", "new", "change"], 1, rows));
    }
    println!();
}
