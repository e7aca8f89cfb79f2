//! `rdmalab score`.

use std::path::PathBuf;

use rdmalab_protocol::{
    Folder, Observation, Observer, Result, Verdict, bad_input, overhead, read_observations,
};
use rdmalab_report::summary;
use rdmalab_suites::{
    accuracy::{self, Scorer},
    overhead::measured::Measured,
    result::{Executed, Report},
    sweep::{journal::Journal, judge},
    text::word,
};
use serde::Serialize;

use super::run::replay;

const EXAMPLES: &str = "Examples:
  rdmalab score rdmalab-out/run-1 --json
  rdmalab score rdmalab-out/sweep-1 --out judged-again";

/// Judge a saved run, sweep, exec or benchmark again, without a target
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Command {
    /// The result folder. It is only read
    folder: PathBuf,
    /// Print JSON: a sweep's whole result, or else the command's own section of result.json
    #[arg(long)]
    json: bool,
    /// Where a sweep's new result and findings go [default: rdmalab-out/score-N]
    #[arg(long, value_name = "FOLDER", conflicts_with = "json")]
    out: Option<PathBuf>,
}

impl Command {
    /// Runs the command, and gives its exit code.
    pub fn run(self) -> Result<u8> {
        let has = |name: &str| self.folder.join(name).exists();
        if has(Journal::FILE) {
            self.sweep()
        } else if self.out.is_some() {
            bad_input!("--out is for a sweep; the score of anything else is only printed")
        } else if has(Executed::FILE) {
            self.exec()
        } else if has(<Vec<overhead::Observation>>::FILE) && !has(Scorer::FILE) {
            self.benchmark()
        } else if has(Scorer::FILE) {
            self.scenarios()
        } else {
            bad_input!(
                "{} has no journal of a run, a sweep, an exec or a benchmark",
                self.folder.display()
            )
        }
    }

    fn sweep(&self) -> Result<u8> {
        let journal = Journal::read(&self.folder)?;
        if self.json {
            let report = judge::report(&journal);
            return self.show(&report, report.verdict, "");
        }
        let is_source = |out: &PathBuf| out.canonicalize().ok() == self.folder.canonicalize().ok();
        if self.out.as_ref().is_some_and(is_source) {
            return bad_input!("--out names the folder that is being judged: give another");
        }
        super::sweep::summary::conclude(
            &journal,
            &Ok(()),
            &Folder::choose(self.out.as_deref(), "score")?,
        )
    }

    fn exec(&self) -> Result<u8> {
        let executed = Executed::read(&self.folder)?;
        super::exec::summarise(&executed, &self.folder);
        let what = executed
            .exit_code
            .map_or("the command never ended".into(), |code| {
                format!("the command exited with {code}")
            });
        self.show(&executed, executed.verdict(&Ok(())), &what)
    }

    fn benchmark(&self) -> Result<u8> {
        let saved = Report::read(&self.folder)?;
        let (None, Some(tracer)) = (
            &saved.overhead_details.gate,
            saved.overhead_details.tracers.first(),
        ) else {
            return bad_input!(
                "{} holds no benchmark. A gate's verdict also rests on its budget, so run the gate again",
                self.folder.display()
            );
        };
        let observations =
            read_observations(&self.folder.join(<Vec<overhead::Observation>>::FILE))?;
        let measured = Measured::new(&observations, &tracer.tracer, &saved.environment);
        let what = measured.outcome();
        let mut report = Report::new(Verdict::Pass, saved.environment, saved.seed);
        measured.add_to(&mut report);
        report.overhead_details.rounds_rebooted = saved.overhead_details.rounds_rebooted;
        if !self.json {
            print!("{}", rdmalab_report::overhead::text(&report, true));
        }
        self.show(&report.overhead, report.verdict, &what)
    }

    fn scenarios(&self) -> Result<u8> {
        let score = accuracy::score(read_observations::<Observation>(
            &self.folder.join(Scorer::FILE),
        )?);
        if !self.json {
            println!("{}", summary::figures(&score));
            // A run that was killed has left no result, and so no options.
            let options = Report::read(&self.folder).map(|run| run.options);
            let replay = |name: &str, site: Option<&str>| match &options {
                Ok(options) => replay(name, site, options),
                Err(_) => replay(name, site, &[]) + "  # add the run's options",
            };
            print!("{}", summary::failures(&score, replay));
        }
        self.show(&score, score.verdict(), &summary::passed(&score))
    }

    fn show(&self, section: &impl Serialize, verdict: Verdict, what: &str) -> Result<u8> {
        match self.json {
            true => println!("{:#}", serde_json::json!(section)),
            false => println!("{}: {what}", word(verdict)),
        }
        Ok(verdict.exit_code())
    }
}
