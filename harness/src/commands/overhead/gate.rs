//! `rdmalab gate`: is the tracer within its budgets, or as cheap as a baseline tracer?

use std::path::PathBuf;

use rdmalab_analysis::{
    gate::{
        budget::Budget,
        judge,
        judge::{BASELINE, CANDIDATE},
        render,
    },
    overhead::{
        measured::{Measured, TCG_WARNING, is_untrustworthy},
        stats::SequentialTest,
        summary::Observed,
    },
    result::{GateReport, GateRow, Report, TracerRow, Unit},
};
use rdmalab_planner::{selection, selection::Selection};
use rdmalab_protocol::{
    Error, Result, TracerCommand, Verdict,
    overhead::{Case, Observation, Subject},
};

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
    /// The budget file
    #[arg(long, value_name = "FILE", default_value = "results/budget.toml")]
    budget: PathBuf,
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

enum Against {
    Tracer(Subject),
    Budget(Budget),
    /// Its own measurements, so a pass means that they are steady enough to be budgets.
    Itself,
}

struct Gate {
    against: Against,
    cases: Vec<Case>,
    threshold: f64,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let candidate = self.common.tracer()?;
        if !candidate.prints_records() {
            let why =
                "the gate needs a tracer that reports its canary: for --tracer-ready, use bench";
            return Err(Error::BadInput(why.into()));
        }
        let gate = self.gate()?;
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
        let mut target = (self.common).boot(selection::machine(
            self.selection.clock(self.common.is_lab())?,
            &gate.cases,
        ))?;
        let environment = target.environment().clone();
        if is_untrustworthy(&environment) {
            return Err(Error::CannotRun(TCG_WARNING.into()));
        }
        if let Against::Budget(budget) = &gate.against {
            budget.check_environment(&environment)?;
        }

        let mut rounds = Rounds::new(&mut target, &folder, &gate.cases, self.selection.iters)?;
        let subject = Subject::named(CANDIDATE, candidate.clone());
        let mut ending = gate.play(&mut rounds, &subject, self.max_rounds.into());
        let observations = rounds.finish();

        let mut measured = Measured::new(&observations, CANDIDATE, &environment, &folder)?;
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
        let against = self
            .baseline
            .clone()
            .unwrap_or(self.budget.display().to_string());
        let names = [against, candidate.text().to_string()];
        let outcome = gate.report(&observations, tracers, names, environment.clock.into());
        println!("{}", render::text(&outcome));
        for skipped in &measured.details.skipped_workloads {
            println!("skipped: {}: {}", skipped.workload, skipped.why);
        }
        if self.update_budget && outcome.verdict == Verdict::Pass && ending.is_ok() {
            let added = judge::measured_allowances(Observed(&observations), &gate.cases);
            let old = Budget::load(&self.budget).ok();
            ending = Budget::new(&environment, added)
                .inherit(old)
                .save(&self.budget);
            ending = ending.inspect(|()| println!("wrote {}", self.budget.display()));
        }
        let what = render::outcome(&outcome);
        measured.verdict = outcome.verdict;
        measured.details.gate = Some(outcome);
        let mut report = Report::new(Verdict::Pass, environment, self.common.seed);
        measured.add_to(&mut report);
        super::conclude::conclude(&folder, report, &what, ending)
    }

    fn gate(&self) -> Result<Gate> {
        let budget = match (&self.baseline, self.update_budget && !self.budget.exists()) {
            (None, false) => Some(Budget::load(&self.budget)?),
            _ => None,
        };
        let listed: Vec<String> = match &budget {
            Some(budget) => budget.added.keys().map(Case::to_string).collect(),
            None => DEFAULT_WORKLOADS.map(String::from).into(),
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
                    let file = self.budget.display();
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

impl Gate {
    /// The candidate goes first, so that its canary is the first thing judged.
    fn play(&self, rounds: &mut Rounds, candidate: &Subject, most: usize) -> Result<()> {
        let baseline = match &self.against {
            Against::Tracer(baseline) => Some(baseline),
            Against::Budget(_) | Against::Itself => None,
        };
        rounds.warm_up()?;
        for round in 0..most {
            if !rounds.has_cases() || !rounds.round(round, &[Some(candidate), baseline], false)? {
                break;
            }
            let observed = Observed(&rounds.observations);
            let rows = self.rows(observed);
            let open = rows
                .iter()
                .filter(|row| row.verdict == Verdict::Inconclusive);
            if judge::overall(&rows) == Verdict::Fail || open.count() == observed.skipped().len() {
                break;
            }
        }
        Ok(())
    }

    fn rows(&self, observed: Observed) -> Vec<GateRow> {
        let judge =
            |added: judge::Allowances| judge::rows(observed, &self.cases, added, self.threshold);
        match &self.against {
            Against::Tracer(_) => judge(None),
            Against::Budget(budget) => judge(Some(&budget.added)),
            Against::Itself => judge(Some(&judge::measured_allowances(observed, &self.cases))),
        }
    }

    fn report(
        &self,
        observations: &[Observation],
        tracers: &[TracerRow],
        [against, candidate]: [String; 2],
        unit: Unit,
    ) -> GateReport {
        let rows = self.rows(Observed(observations));
        let (canary, evidence) = match tracers.iter().find(|row| row.tracer == CANDIDATE) {
            Some(row) if row.attached => (Verdict::Pass, row.evidence.as_str()),
            Some(row) => (Verdict::Fail, row.evidence.as_str()),
            None => (Verdict::Inconclusive, "it never finished a turn"),
        };
        let turns = |case: &Case| Observed(observations).samples(*case, Some(CANDIDATE)).len();
        GateReport {
            verdict: judge::overall(&rows).max(canary),
            against,
            candidate,
            threshold: self.threshold,
            unit,
            rounds: self.cases.iter().map(turns).max().unwrap_or(0),
            canary,
            canary_evidence: evidence.to_owned(),
            rows,
        }
    }
}
