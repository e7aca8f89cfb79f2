//! `rdmalab run`.

use std::{path::PathBuf, thread};

use super::{
    Site,
    conduct::{Conductor, OBSERVATIONS},
    observation::Observation,
    prepare::{Choice, Plan},
    scenario::{Scenario, suite},
    score::{self, Accuracy},
    summary,
};
use crate::{
    cli::common::Common,
    error::{Error, Result, Verdict},
    overhead,
    result::{self, Report},
    sweep::replay,
    target::Machine,
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Inject faults under real workloads, and score what the tracer says of them
    Run(Box<Run>),
    /// Score the observations of a saved run again, without a target
    Score {
        /// A result folder of `rdmalab run`
        folder: PathBuf,
        /// Print the `accuracy` section of result.json
        #[arg(long)]
        json: bool,
    },
}

#[derive(Debug, clap::Args)]
pub struct Run {
    /// Scenario files, folders or built-in suites [default: the default suite, and overhead]
    #[arg(value_name = "SCENARIO|FOLDER|SUITE")]
    scenarios: Vec<String>,
    /// Run only the trials that have a fault at this function
    #[arg(long, value_name = "FUNCTION")]
    site: Vec<Site>,
    /// List the built-in scenarios, and run nothing
    #[arg(long, conflicts_with_all = ["scenarios", "site", "check"])]
    list: bool,
    /// Read the scenarios, and run nothing; functions are checked only by a real run
    #[arg(long)]
    check: bool,
    /// The guest's CPUs
    #[arg(long, default_value_t = Machine::default().cpus)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=64))]
    cpus: u32,
    #[command(flatten)]
    common: Common,
}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Run(run) => run.run(),
            Self::Score { folder, json } => {
                let observations =
                    result::read_observations::<Observation>(&folder.join(OBSERVATIONS))?;
                let score = score::score(observations);
                if json {
                    println!("{:#}", serde_json::json!(score));
                } else {
                    println!("{}", summary::figures(&score));
                    print!(
                        "{}",
                        summary::failures(&score, |name, site| replay(name, site, []))
                    );
                    println!("{}", summary::verdict(&score, score.verdict()));
                }
                Ok(score.verdict().exit_code())
            }
        }
    }
}

impl Run {
    fn run(self) -> Result<u8> {
        if self.list {
            suite::built_in()
                .iter()
                .for_each(|(name, _)| println!("{name}"));
            return Ok(0);
        }
        let findings = replay::load(&self.scenarios)?;
        if !findings.is_empty() && self.check {
            findings
                .iter()
                .for_each(|finding| println!("{}", finding.planned.case));
            return Ok(0);
        } else if !findings.is_empty() {
            return replay::run(&findings, &self.common);
        }
        let scenarios = self.load()?;
        if self.check {
            scenarios
                .iter()
                .for_each(|scenario| println!("{}", summary::outline(scenario)));
            return Ok(0);
        }
        self.measure(&scenarios)
    }

    fn measure(&self, scenarios: &[Scenario]) -> Result<u8> {
        let common = &self.common;
        let tracer = common.tracer()?;
        if !tracer.prints_records() {
            return Err(Error::BadInput(
                "a tracer with --tracer-ready prints no records to score: use `rdmalab bench`"
                    .into(),
            ));
        }
        let machine = Machine {
            cpus: self.cpus,
            ..Machine::default()
        };
        let mut target = common.boot(machine)?;
        let choice = Choice {
            provider: common.provider,
            seed: common.seed,
            only: &self.site,
        };
        let plan = Plan::new(&mut target, scenarios, &choice)?;
        let folder = common.folder("run")?;
        let environment = target.environment().clone();
        let mut conductor = Conductor::new(common, machine, tracer, &folder)?;
        // The instruction clock does not notice other load, so the two guests can run side by side.
        let (ran, overhead) = thread::scope(|scope| {
            let whole = self.scenarios.is_empty() && self.site.is_empty();
            let overhead = whole.then(|| scope.spawn(|| overhead::short_pass(common, &folder)));
            let ran = conductor.run(target, plan, common.seed);
            let joined = overhead.map(|thread| thread.join().expect("measuring does not panic"));
            (ran, joined.transpose())
        });

        let score = conductor.scorer.finish();
        let mut report = Report::new(score.verdict(), environment, common.seed);
        if !matches!(ran, Err(Error::BadInput(_) | Error::CannotRun(_))) {
            println!("{}", summary::figures(&score));
        }
        let measured = overhead.map(|measured| {
            if let Some(measured) = measured {
                measured.print();
                println!();
                measured.add_to(&mut report);
            }
        });
        let ended = ran.and(measured);
        if let Err(error) = &ended {
            let lost = matches!(error, Error::TargetLost { .. });
            let at_best = if lost {
                Verdict::Fail
            } else {
                Verdict::Inconclusive
            };
            report.verdict = report.verdict.max(at_best);
            report.stopped = Some(error.to_string());
        }
        report.accuracy = Some(score.clone());
        folder.finish(&report)?;
        if !matches!(ended, Err(Error::BadInput(_) | Error::CannotRun(_))) {
            self.conclude(&score, report.verdict, &folder);
        }
        ended.map(|()| report.verdict.exit_code())
    }

    fn load(&self) -> Result<Vec<Scenario>> {
        let default = [suite::DEFAULT.to_owned()];
        let words = if self.scenarios.is_empty() {
            &default[..]
        } else {
            &self.scenarios
        };
        let mut scenarios: Vec<Scenario> = Vec::new();
        for word in words {
            for scenario in suite::load(word)? {
                if scenarios
                    .iter()
                    .all(|earlier| earlier.name != scenario.name)
                {
                    scenarios.push(scenario);
                }
            }
        }
        Ok(scenarios)
    }

    fn conclude(&self, score: &Accuracy, verdict: Verdict, folder: &result::Folder) {
        let options = || self.common.replay_options();
        print!(
            "{}",
            summary::failures(score, |name, site| replay(name, site, options()))
        );
        println!(
            "{}; results are in {}",
            summary::verdict(score, verdict),
            folder.path().display()
        );
    }
}

fn replay(scenario: &str, site: Option<&str>, options: impl IntoIterator<Item = String>) -> String {
    let mut words = vec!["rdmalab".to_owned(), "run".into(), scenario.into()];
    words.extend(
        site.into_iter()
            .flat_map(|site| ["--site".into(), site.into()]),
    );
    words.extend(options);
    shell_words::join(words)
}
