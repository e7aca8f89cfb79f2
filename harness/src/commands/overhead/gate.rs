//! `rdmalab gate`: is the tracer within its budgets, or as cheap as a baseline tracer?

use std::path::PathBuf;

use rdmalab_analysis::{
    factors::series,
    gate::{
        budget::Budget,
        judge::{self, Against, BASELINE, CANDIDATE, Gate},
        render,
    },
    overhead::{
        measured::{TCG_WARNING, is_untrustworthy},
        stats::SequentialTest,
        summary::Observed,
    },
    result::Report,
};
use rdmalab_planner::selection::{self, Selection};
use rdmalab_protocol::{
    Error, Result, TracerCommand, Verdict,
    overhead::{Case, Subject},
};
use std::path::Path;

use super::rounds::Rounds;
use crate::options::Common;

const DEFAULT_WORKLOADS: [&str; 4] = ["reg_mr", "alloc_pd", "create_qp", "write_lat"];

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
    /// The budget file [default: results/budget.toml or, if that is of another kernel, results/budget-SERIES.toml]
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    /// Measure the tracer, and rewrite the budget file
    #[arg(long)]
    update_budget: bool,
    /// How much costlier an operation may get, as a share of its whole cost under the baseline
    #[arg(long, default_value = "1%", value_parser = parse_threshold)]
    threshold: f64,
    /// Give up as inconclusive after this many paired rounds
    #[arg(long, default_value_t = 20, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(SequentialTest::FIRST_LOOK as i64..=1000))]
    max_rounds: u16,
    #[command(flatten)]
    common: Common,
}

/// The sign is required, since a bare 1 could mean 1% or 100%.
fn parse_threshold(text: &str) -> Result<f64, String> {
    let number = text
        .strip_suffix('%')
        .and_then(|number| number.trim().parse::<f64>().ok());
    let number = number.filter(|number| number.is_finite() && *number > 0.0);
    Ok(number.ok_or("give a positive percentage, such as 1% or 0.5%")? / 100.0)
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let candidate = self.common.tracer()?;
        if !candidate.prints_records() {
            let why =
                "the gate needs a tracer that reports its canary: for --tracer-ready, use bench";
            return Err(Error::BadInput(why.into()));
        }
        let file = self.budget_file()?;
        let gate = self.gate(&file)?;
        let step = format!(
            "measuring {} workloads under {}",
            gate.cases.len(),
            candidate.text()
        );
        if !self
            .common
            .go_ahead([(step, rdmalab_protocol::Licence::Observe)])?
        {
            return Ok(0);
        }
        let folder = self.common.folder("gate")?;
        let mut runner = (self.common).runner(selection::machine(
            self.common.clock(&self.selection)?,
            &gate.cases,
        ))?;
        let environment = runner.target()?.environment().clone();
        if is_untrustworthy(&environment) {
            return Err(Error::CannotRun(TCG_WARNING.into()));
        }
        if let Against::Budget(budget) = &gate.against {
            budget.check_environment(&environment)?;
        }

        let mut rounds = Rounds::new(runner, &folder, &gate.cases, self.selection.iters)?;
        let subject = Subject::named(CANDIDATE, candidate.clone());
        let mut ending = play(&gate, &mut rounds, &subject, self.max_rounds.into());
        let observations = rounds.journal.observer().clone();

        let mut measured = rounds.measured(CANDIDATE, &folder)?;
        drop(rounds);
        let tracers = &measured.details.tracers;
        if let Some(baseline) = tracers
            .iter()
            .find(|row| row.tracer == BASELINE && !row.attached)
        {
            ending = Err(Error::BadInput(format!(
                "the baseline: {}",
                baseline.evidence
            )));
        }
        let against = self.baseline.clone().unwrap_or(file.display().to_string());
        let names = [against, candidate.text().to_string()];
        let outcome = gate.report(&observations, names, environment.clock.into());
        println!("{}", render::text(&outcome));
        for skipped in &measured.details.skipped_workloads {
            println!("skipped: {}: {}", skipped.workload, skipped.why);
        }
        if self.update_budget && outcome.verdict == Verdict::Pass && ending.is_ok() {
            let added = judge::measured_allowances(Observed(&observations), &gate.cases);
            let old = Budget::load(&file).ok();
            ending = Budget::new(&environment, added).inherit(old).save(&file);
            ending = ending.inspect(|()| println!("wrote {}", file.display()));
        }
        let what = render::outcome(&outcome);
        measured.verdict = outcome.verdict;
        measured.details.gate = Some(outcome);
        let mut report = Report::new(Verdict::Pass, environment, self.common.seed);
        measured.add_to(&mut report);
        super::conclude::conclude(&folder, report, &what, ending)
    }

    fn budget_file(&self) -> Result<PathBuf> {
        let usual = PathBuf::from("results/budget.toml");
        let boots_kernel = self.common.is_lab() && !self.common.hosts.dry_run;
        if self.budget.is_some() || self.baseline.is_some() || !boots_kernel || !usual.exists() {
            return Ok(self.budget.clone().unwrap_or(usual));
        }
        let (budget, release) = (Budget::load(&usual)?, self.common.kernel()?.release);
        let own = usual.with_file_name(format!("budget-{}.toml", series(&release)));
        Ok(match !budget.is_for_kernel(&release) && own.exists() {
            true => own,
            false => usual,
        })
    }

    fn gate(&self, file: &Path) -> Result<Gate> {
        let budget = match (&self.baseline, self.update_budget && !file.exists()) {
            (None, false) => Some(Budget::load(file)?),
            _ => None,
        };
        let listed: Vec<String> = match &budget {
            Some(budget) => budget.added.keys().map(Case::to_string).collect(),
            None => self
                .common
                .measurable(&DEFAULT_WORKLOADS)
                .into_iter()
                .map(String::from)
                .collect(),
        };
        let cases =
            (self.selection).cases(&listed.iter().map(String::as_str).collect::<Vec<_>>())?;
        let against = match (&self.baseline, budget.filter(|_| !self.update_budget)) {
            (Some(text), _) => {
                Against::Tracer(Subject::named(BASELINE, TracerCommand::parse(text, None)?))
            }
            (None, None) => Against::Itself,
            (None, Some(budget)) => {
                if let Some(case) = cases.iter().find(|case| !budget.added.contains_key(case)) {
                    let file = file.display();
                    return Err(Error::BadInput(format!("{file} has no budget for {case}")));
                }
                Against::Budget(budget)
            }
        };
        Ok(Gate {
            against,
            cases,
            threshold: self.threshold,
        })
    }
}

/// The candidate goes first, so that its canary is the first thing judged.
fn play(gate: &Gate, rounds: &mut Rounds, candidate: &Subject, most: usize) -> Result<()> {
    let baseline = match &gate.against {
        Against::Tracer(baseline) => Some(baseline),
        Against::Budget(_) | Against::Itself => None,
    };
    rounds.warm_up()?;
    for round in 0..most {
        if !rounds.has_cases()
            || !rounds.round(round, &[Some(candidate), baseline], false)?
            || gate.is_decided(Observed(&rounds.journal.observer()))
        {
            break;
        }
    }
    Ok(())
}
