//! `rdmalab gate`: is the tracer within its budgets, or as good as a baseline tracer?

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use rdmalab_protocol::{
    Error, Permission, Result, TracerCommand, Verdict, bad_input,
    overhead::{Case, Subject},
};
use rdmalab_suites::{
    gate::{
        budget::Budget,
        contest::Contest,
        explain,
        judge::{Against, BASELINE, CANDIDATE, Gate},
        levels::Levels,
        thresholds::Thresholds,
        workloads::WORKLOADS,
    },
    overhead::{
        measured::{TCG_WARNING, is_untrustworthy},
        rounds::Rounds,
        selection::{self, Selection},
        stats::SequentialTest,
        summary::Observed,
    },
    result::Report,
};

use super::{budget_file, conclude::conclude};
use crate::options::Common;

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Examples:\n  rdmalab gate\n  rdmalab gate --baseline 'old/rdmatrace --json' --tracer 'new/rdmatrace --json'"
)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Compare with this tracer, not with budgets
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["budget", "update_budget"])]
    baseline: Option<String>,
    /// The budget file [default: results/budget.toml or, if that is of another kernel or provider, results/budget-[PROVIDER-]SERIES.toml]
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    /// Measure the tracer, rewrite the budget file, and say what changed in it
    #[arg(long)]
    update_budget: bool,
    /// How much an operation's median and mean may rise, as a share of its whole cost under the baseline
    #[arg(long, default_value_t = Percentage(Thresholds::default().operation))]
    threshold: Percentage,
    /// How much an operation's 99.5th percentile may rise
    #[arg(long, default_value_t = Percentage(Thresholds::default().tail), value_name = "THRESHOLD")]
    tail_threshold: Percentage,
    /// How much the tracer's own part of an operation may rise
    #[arg(long, default_value_t = Percentage(Thresholds::default().own_cost), value_name = "THRESHOLD")]
    own_threshold: Percentage,
    /// How much the CPU time, the memory and the firmware commands of its processes may rise
    #[arg(long, default_value_t = Percentage(Thresholds::default().footprint), value_name = "THRESHOLD")]
    footprint_threshold: Percentage,
    /// Give up as inconclusive after this many paired rounds
    #[arg(long, default_value_t = 20, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(SequentialTest::FIRST_LOOK as i64..=1000))]
    max_rounds: u16,
    #[command(flatten)]
    common: Common,
}

/// A share, written with a percent sign, since a bare 1 could mean 1% or 100%.
#[derive(Clone, Copy, Debug)]
struct Percentage(f64);

impl FromStr for Percentage {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text
            .strip_suffix('%')
            .and_then(|number| number.trim().parse::<f64>().ok());
        let number = number.filter(|number| number.is_finite() && *number > 0.0);
        Ok(Self(
            number.ok_or("give a positive percentage, such as 1% or 0.5%")? / 100.0,
        ))
    }
}

impl fmt::Display for Percentage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0 * 100.0)
    }
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let candidate = self.common.tracer()?;
        if !candidate.prints_records() {
            let why =
                "the gate needs a tracer that reports its canary: for --tracer-ready, use bench";
            return Err(Error::BadInput(why.into()));
        }
        let file = match (&self.budget, &self.baseline) {
            (None, None) => budget_file::choose(&self.common)?,
            (named, _) => named.clone().unwrap_or_default(),
        };
        let has_budget = self.baseline.is_none() && (file.exists() || !self.update_budget);
        let budget = has_budget.then(|| Budget::load(&file)).transpose()?;
        let mut gate = self.gate(budget.as_ref(), &file)?;
        let baseline = self
            .baseline
            .as_ref()
            .map(|text| TracerCommand::parse(text, None));
        let contest = Contest {
            baseline: baseline
                .transpose()?
                .map(|command| Subject::named(BASELINE, command)),
            candidate: Subject::named(CANDIDATE, candidate.clone()),
            sets_budget: self.update_budget,
            most_rounds: self.max_rounds.into(),
        };
        let step = format!(
            "measuring {} workloads, and making calls fail, under {}",
            gate.cases.len(),
            candidate.text()
        );
        if !self.common.go_ahead([(step, Permission::Observe)])? {
            return Ok(0);
        }
        let folder = self.common.folder("gate")?;
        let machine = selection::machine(self.common.clock(&self.selection)?, &gate.cases);
        let mut runner = self.common.setting()?.runner(machine);
        let environment = runner.target()?.environment().clone();
        if is_untrustworthy(&environment) {
            return Err(Error::CannotRun(TCG_WARNING.into()));
        }
        if let Some(budget) = budget.as_ref().filter(|_| !self.update_budget) {
            budget.check_environment(&environment)?;
        }

        let mut rounds = Rounds::new(runner, &folder, &gate.cases, self.selection.iters)?;
        let mut ending = rounds.warm_up().and_then(|()| {
            // Nobody has asked for a default workload that the device lacks.
            if self.selection.names.is_empty() && (self.baseline.is_some() || self.update_budget) {
                gate.cases = rounds.cases();
            }
            contest.play(&mut gate, &mut rounds)
        });
        let observations = rounds.journal.observer().clone();
        let mut measured = rounds.measured(CANDIDATE, &folder)?;
        drop(rounds);
        let mut tracers = measured.details.tracers.iter();
        if let Some(baseline) = tracers.find(|row| row.tracer == BASELINE && !row.attached) {
            ending = bad_input!("the baseline: {}", baseline.evidence);
        }
        let against = self.baseline.clone().unwrap_or(file.display().to_string());
        let outcome = gate.report(Observed(&observations), [against, candidate.text()]);
        let skipped = measured.details.skipped_workloads.iter();
        let skipped = String::from_iter(
            skipped.map(|row| format!("skipped: {}: {}\n", row.workload, row.why)),
        );
        let mut report = Report::new(Verdict::Pass, environment.clone(), self.common.seed);
        measured.verdict = outcome.verdict;
        if let Against::Budget(levels) = gate.against
            && self.update_budget
            && outcome.verdict == Verdict::Pass
            && ending.is_ok()
        {
            measured.add_to(&mut report);
            folder.finish(&report)?;
            budget_file::rewrite(&file, budget.as_ref(), levels, &environment, &folder)?;
            print!("{skipped}");
            environment.caveat().inspect(|caveat| println!("{caveat}"));
            println!(
                "wrote {}; the measurements are in {}",
                file.display(),
                folder.path().display()
            );
            return Ok(0);
        }
        print!("{}{skipped}", rdmalab_report::gate::text(&outcome));
        let mut what = explain::outcome(&outcome);
        if self.update_budget {
            what = format!("no budget was written; {what}");
        }
        measured.details.gate = Some(outcome);
        measured.add_to(&mut report);
        conclude(&folder, report, &what, ending)
    }

    fn gate(&self, budget: Option<&Budget>, file: &Path) -> Result<Gate> {
        let levels = budget.map(|budget| &budget.levels);
        let budgeted = levels.map(Levels::cases).unwrap_or_default();
        let listed = Vec::from_iter(budgeted.iter().map(Case::to_string));
        // An update brings a budget of medians alone up to all that the gate can judge.
        let mut usual =
            match levels.is_none_or(|levels| self.update_budget && levels.tracer.is_empty()) {
                true => self.common.measurable(&WORKLOADS),
                false => Vec::new(),
            };
        usual.extend(listed.iter().map(String::as_str));
        let cases = self.selection.cases(&usual)?;
        let against = match levels {
            _ if self.update_budget => Against::Budget(Levels::default()),
            None => Against::Baseline,
            Some(levels) => {
                if let Some(case) = cases.iter().find(|case| !budgeted.contains(case)) {
                    let file = file.display();
                    return bad_input!("{file} has no budget for {case}");
                }
                Against::Budget(levels.clone())
            }
        };
        Ok(Gate {
            against,
            cases,
            thresholds: Thresholds {
                operation: self.threshold.0,
                tail: self.tail_threshold.0,
                own_cost: self.own_threshold.0,
                footprint: self.footprint_threshold.0,
            },
            unit: self.common.clock(&self.selection)?.into(),
        })
    }
}
