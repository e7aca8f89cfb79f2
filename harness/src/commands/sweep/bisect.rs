//! `rdmalab bisect`.

use std::path::{Path, PathBuf};

use rdmalab_lab::Journal;
use rdmalab_protocol::{
    Context, Folder, Observer, Result, Verdict, bad_input, input::Source, read_observations,
};
use rdmalab_suites::{
    Setting,
    result::{Bisect, Report},
    scenario::finding::{self, Replay},
    sweep::{
        bisect,
        bisection::{BisectEntry, Bisection, Terms},
        git::Git,
    },
    text::printable,
};

use crate::{ending::print_result, options::Common};

const EXAMPLES: &str = "Examples:
  rdmalab bisect new/findings/1.toml --repo ./rxe --good v1.0 --bad HEAD
  rdmalab bisect findings/1.toml --repo ./linux --good v6.12 --bad v6.13 --out search

Given the --out folder of a bisection that was cut short, it goes on from there.";

/// The options of `rdmalab bisect`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The file of a sweep's finding, such as findings/1.toml
    #[arg(value_name = "SCENARIO")]
    scenario: PathBuf,
    /// A kernel's repository, or a driver's folder in any repository. It is only read
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["driver_src", "driver_module", "target"])]
    repo: PathBuf,
    /// A commit without the finding
    #[arg(long, value_name = "REV")]
    good: String,
    /// A later commit that has the finding
    #[arg(long, value_name = "REV")]
    bad: String,
    #[command(flatten)]
    common: Common,
}

impl Args {
    /// Runs the command, and gives its exit code.
    pub fn run(mut self) -> Result<u8> {
        let Some(replay) = finding::read(&[Source::open(&self.scenario)?])?.pop() else {
            return bad_input!("{} is not a sweep's finding", self.scenario.display());
        };
        self.common
            .runs_commands_from_files([&replay.planned.case.command]);
        let git = Git(&self.repo);
        let terms = self.terms(&replay)?;
        if !self.common.go_ahead([(
            format!("bisecting {}", terms.case),
            rdmalab_protocol::Permission::Wedge,
        )])? {
            return Ok(0);
        }
        let (folder, journal) = self.open(&terms)?;
        let say = |commit: &str, what: &str| println!("{commit:.12}: {}", printable(what));
        let candidates = bisect::run(
            &journal,
            (git, &terms),
            &replay,
            &folder,
            |source| self.build(source),
            say,
        )?;
        let bisection = journal.observer().clone();
        self.conclude(bisection, terms, candidates, &folder)
    }

    fn terms(&self, replay: &Replay) -> Result<Terms> {
        let git = Git(&self.repo);
        let (good, bad) = (git.commit(&self.good)?, git.commit(&self.bad)?);
        if git
            .run(&["merge-base", "--is-ancestor", &good, &bad])
            .is_err()
        {
            return bad_input!(
                "--good {} is not an ancestor of --bad {}",
                self.good,
                self.bad
            );
        }
        let latest = |commit: &str| {
            git.run(&["rev-list", "-1", commit, "--", "."])
                .map(|id| id.trim().to_owned())
        };
        let good = Some(latest(&good)?)
            .filter(|id| !id.is_empty())
            .unwrap_or(good);
        let bad = latest(&bad)?;
        if bad.is_empty() || good == bad {
            return bad_input!("{} is the same in --good and --bad", self.repo.display());
        }
        Ok(Terms {
            case: replay.planned.case.clone(),
            good,
            bad,
            options: self.common.replay_options(),
            kernel: self.common.kernel_key()?,
            workloads_version: rdmalab_protocol::WORKLOADS_VERSION,
        })
    }

    fn open(&self, terms: &Terms) -> Result<(Folder, std::sync::Arc<Journal<Bisection>>)> {
        let is_same = |path: &&Path| {
            let saved = read_observations(&path.join(Bisection::FILE)).unwrap_or_default();
            let is_unfinished = !path.join("result.json").exists();
            is_unfinished
                && matches!(saved.first(), Some(BisectEntry::Started(saved)) if saved.is_like(terms))
        };
        if let Some(path) = self.common.out.as_deref().filter(is_same) {
            let (folder, journal) = Journal::resume(path, Bisection::default())?;
            eprintln!(
                "rdmalab: going on after {} commits",
                journal.observer().commits.len()
            );
            return Ok((folder, journal));
        }
        let folder = self.common.folder("bisect")?;
        let journal = Journal::open(&folder, Bisection::default())?;
        journal.record(BisectEntry::Started(Box::new(terms.clone())))?;
        Ok((folder, journal))
    }

    /// The setting in which a checkout is tried. The inner error is that commit's own.
    fn build(&self, source: PathBuf) -> Result<Result<Setting>> {
        let mut common = self.common.clone();
        if source.join("drivers/infiniband/Kconfig").is_file() {
            common.kernel.kernel = Some(source);
        } else {
            // Get the base kernel first, so that its failure is not blamed on this commit.
            common.kernel()?;
            common.driver_src = Some(source);
        }
        Ok(common.setting())
    }

    fn conclude(
        &self,
        bisection: Bisection,
        terms: Terms,
        candidates: Vec<String>,
        folder: &Folder,
    ) -> Result<u8> {
        let environment = bisection
            .environment
            .or_cannot_run("no commit could be tried")?;
        for id in &candidates {
            println!(
                "\n{}",
                printable(
                    Git(&self.repo)
                        .run(&["log", "-1", "--format=%H %s", id])?
                        .trim()
                )
            );
        }
        let (first_bad, candidates, verdict, what) = match &candidates[..] {
            [id] => (
                Some(id.clone()),
                Vec::new(),
                Verdict::Pass,
                format!("the first bad commit is {id:.12}"),
            ),
            all => {
                let what = format!("skipped commits hide the first bad one among {}", all.len());
                (None, all.into(), Verdict::Inconclusive, what)
            }
        };
        let Terms {
            good, bad, options, ..
        } = terms;
        let report = Report {
            options,
            bisect: Some(Bisect {
                good,
                bad,
                first_bad,
                candidates,
                commits: bisection.commits,
            }),
            ..Report::new(verdict, environment, self.common.seed)
        };
        folder.finish(&report)?;
        print_result(&report, &what, folder.path());
        Ok(verdict.exit_code())
    }
}
