//! Tries the commits that a bisection asks for.

use std::{fs, path::PathBuf};

use rdmalab_lab::{Journal, interrupted};
use rdmalab_protocol::{Context, Environment, Error, FaultKind, Folder, Result};

use super::{
    bisection::{BisectEntry, BisectStep, Bisection, Terms},
    entry::Ran,
    git::Git,
    sweeper::Sweeper,
};
use crate::{Setting, scenario::finding::Replay};

/// Gives the commits among which the first bad one is. `build` makes the setting of a checkout: its
/// outer error ends the bisection, and its inner one skips the commit. `say` gets each commit's outcome.
pub fn run(
    journal: &Journal<Bisection>,
    (git, terms): (Git, &Terms),
    replay: &Replay,
    folder: &Folder,
    build: impl Fn(PathBuf) -> Result<Result<Setting>>,
    say: fn(&str, &str),
) -> Result<Vec<String>> {
    let mut checkout = Checkout::new(git, folder)?;
    loop {
        let commit = match journal.observer().next(terms, &git)? {
            BisectStep::Run(commit) => commit,
            BisectStep::Done(candidates) => return Ok(candidates),
            BisectStep::Refuse(why) => return Err(Error::BadInput(why)),
        };
        journal.record(match try_once(build(checkout.switch(&commit)?)?, replay)? {
            Ok((ran, environment)) => {
                let symptoms = ran.outcome(&environment).symptoms;
                say(
                    &commit,
                    symptoms.first().map_or("nothing", |symptom| &symptom.what),
                );
                BisectEntry::Observed {
                    commit,
                    ran: ran.into(),
                    environment: environment.into(),
                }
            }
            Err(why) => {
                say(
                    &commit,
                    &format!("skipped: {}", why.lines().next().unwrap_or_default()),
                );
                BisectEntry::Skipped { commit, why }
            }
        })?;
    }
}

/// Replays the case once, or says why this commit must be skipped.
fn try_once(
    setting: Result<Setting>,
    replay: &Replay,
) -> Result<Result<(Ran, Environment), String>> {
    let (sweeper, mut runner) = match setting.and_then(|setting| Sweeper::assess(&setting, false)) {
        Err(_) if interrupted() => return Err(Error::Interrupted),
        Err(error) => return Ok(Err(error.to_string())),
        Ok(ready) => ready,
    };
    let (role, step) = sweeper.replay(replay)?;
    let (ran, _) = match runner.step(step, |_| Ok(())) {
        Err(Error::BadInput(why)) => return Ok(Err(why)),
        other => sweeper.keep(replay.planned.clone(), role, other?),
    };
    let environment = sweeper.start.environment;
    Ok(
        match ran.outcome(&environment).fired || replay.planned.case.fault == FaultKind::None {
            true => Ok((ran, environment)),
            false => Err("the fault never fired".into()),
        },
    )
}

/// A clone in the result folder, which borrows the repository's objects.
struct Checkout {
    root: PathBuf,
    /// The path from the repository's top to the folder that the user named.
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
