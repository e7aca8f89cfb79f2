//! `rdmalab bisect`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rdmalab_lab::{Journal, interrupted};
use rdmalab_protocol::{
    Context, Error, Folder, Observer, Result, Verdict, input::Source, read_observations,
    sweep::FaultKind,
};
use rdmalab_suites::{
    result::{Bisect, Report},
    scenario::finding::{self, Replay},
    sweep::{
        bisection::{Bisection, Next, Observation, Terms},
        git::Git,
        sweeper::Sweeper,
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
    /// A sweep's finding
    #[arg(value_name = "SCENARIO")]
    scenario: PathBuf,
    /// A kernel's repository, or a driver's folder in any repository. It is only read
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["driver_src", "driver_module", "target"])]
    repo: PathBuf,
    /// A commit without the finding
    #[arg(long, value_name = "REV")]
    good: String,
    /// A later commit with it
    #[arg(long, value_name = "REV")]
    bad: String,
    #[command(flatten)]
    common: Common,
}

impl Args {
    /// Runs the command, and gives its exit code.
    pub fn run(mut self) -> Result<u8> {
        let Some(replay) = finding::read(&[Source::open(&self.scenario)?])?.pop() else {
            return Err(Error::BadInput(format!(
                "{} is not a sweep's finding",
                self.scenario.display()
            )));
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
        let mut checkout = Checkout::new(git, &folder)?;
        let candidates = loop {
            let next = journal.observer().next(&terms, &git)?;
            match next {
                Next::Run(commit) => {
                    journal.record(self.try_commit(&mut checkout, commit, &replay)?)?
                }
                Next::Done(candidates) => break candidates,
                Next::Refuse(why) => return Err(Error::BadInput(why)),
            }
        };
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
            return Err(Error::BadInput(format!(
                "--good {} is no ancestor of --bad {}",
                self.good, self.bad
            )));
        }
        let latest = |commit: &str| {
            git.run(&["rev-list", "-1", commit, "--", "."])
                .map(|id| id.trim().to_owned())
        };
        let (good, bad) = (
            Some(latest(&good)?)
                .filter(|id| !id.is_empty())
                .unwrap_or(good),
            latest(&bad)?,
        );
        if bad.is_empty() || good == bad {
            return Err(Error::BadInput(format!(
                "{} is the same in --good and --bad",
                self.repo.display()
            )));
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
                && matches!(saved.first(), Some(Observation::Started(saved)) if saved.is_like(terms))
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
        journal.record(Observation::Started(Box::new(terms.clone())))?;
        Ok((folder, journal))
    }

    fn try_commit(
        &self,
        checkout: &mut Checkout,
        commit: String,
        replay: &Replay,
    ) -> Result<Observation> {
        let (source, mut common) = (checkout.switch(&commit)?, self.common.clone());
        match source.join("drivers/infiniband/Kconfig").is_file() {
            true => common.kernel.kernel = Some(source),
            false => {
                // Get the base kernel first, so that its failure is not blamed on this commit.
                common.kernel()?;
                common.driver_src = Some(source);
            }
        }
        let skip = |why: String| {
            println!(
                "{commit:.12}: skipped: {}",
                printable(why.lines().next().unwrap_or_default())
            );
            Ok(Observation::Skipped {
                commit: commit.clone(),
                why,
            })
        };
        let (sweeper, mut runner) = match common
            .setting()
            .and_then(|setting| Sweeper::assess(&setting))
        {
            Err(_) if interrupted() => return Err(Error::Interrupted),
            Err(error) => return skip(error.to_string()),
            Ok(ready) => ready,
        };
        let Replay { planned, traced } = replay;
        let outcome = match sweeper.attempt(
            &mut runner,
            planned,
            &sweeper.injection([planned].into_iter()),
            *traced,
        ) {
            Err(Error::BadInput(why)) => return skip(why),
            other => other?,
        };
        if !outcome.fired && planned.case.fault != FaultKind::None {
            return skip("the fault never fired".into());
        }
        let shown = outcome
            .symptoms
            .first()
            .map_or("nothing", |symptom| &symptom.what);
        println!("{commit:.12}: {}", printable(shown));
        let environment = Box::new(sweeper.start.environment);
        Ok(Observation::Ran {
            commit,
            symptoms: outcome.symptoms,
            environment,
        })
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
            .ok_or_else(|| Error::CannotRun("no commit could be tried".into()))?;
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

/// A clone in the result folder, which borrows the repository's objects.
struct Checkout {
    root: PathBuf,
    /// From the repository's top to the folder that the user named.
    prefix: String,
}

impl Checkout {
    fn new(git: Git, folder: &Folder) -> Result<Self> {
        let root =
            std::path::absolute(folder.path().join(".rdmalab-checkout")).or_bad_input("--out")?;
        // One is left if a bisection was killed.
        let _ = fs::remove_dir_all(&root);
        let ask = |what| {
            git.run(&["rev-parse", "--path-format=absolute", what])
                .map(|text| text.trim_end_matches('\n').to_owned())
        };
        let words = [
            "clone",
            "--quiet",
            "--shared",
            "--no-checkout",
            "--",
            &ask("--git-common-dir")?,
            &root.to_string_lossy(),
        ];
        git.run(&words)?;
        Ok(Self {
            root,
            prefix: ask("--show-prefix")?,
        })
    }

    fn switch(&mut self, commit: &str) -> Result<PathBuf> {
        Git(&self.root).run(&["checkout", "--quiet", "--force", "--detach", commit])?;
        Ok(self.root.join(&self.prefix))
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}
