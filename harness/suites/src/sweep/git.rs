//! Runs git in a user's repository, or in a clone of it.

use std::{ffi::OsStr, path::Path, process::Command};

use rdmalab_kernel::find_program;
use rdmalab_lab::kernel_error;
use rdmalab_protocol::{Context, Error, Result, bad_input};

use super::bisection::History;

/// A folder that is in a repository.
#[derive(Clone, Copy)]
pub struct Git<'a>(pub &'a Path);

impl Git<'_> {
    /// What the command prints. It refreshes no index, so that a user's checkout stays as it is.
    pub fn run(self, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        let mut git = Command::new(find_program("git", "git").map_err(kernel_error)?);
        // A hook or a CI job may have set these for another repository.
        git.env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .env_remove("GIT_INDEX_FILE");
        git.args([
            "--no-optional-locks",
            "-c",
            "core.hooksPath=/dev/null",
            "-C",
        ])
        .arg(self.0);
        let output = git
            .args(arguments)
            .output()
            .or_cannot_run("cannot run git")?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match output.status.success() {
            true => Ok(text(&output.stdout)),
            false => bad_input!("{}: git: {}", self.0.display(), text(&output.stderr).trim()),
        }
    }

    /// The id of the commit that a user named.
    pub fn commit(self, revision: &str) -> Result<String> {
        self.run(&["rev-parse", "--git-dir"])?;
        let id = self.run(&[
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{revision}^{{commit}}"),
        ]);
        let unknown =
            |_| Error::BadInput(format!("{} has no commit `{revision}`", self.0.display()));
        Ok(id.map_err(unknown)?.trim().into())
    }
}

impl History for Git<'_> {
    type Error = Error;

    fn between(&self, good: &[&str], bad: &str) -> Result<Vec<String>> {
        // A commit that leaves the driver's folder as it was cannot be the first.
        let listed = self.run(
            &[
                &["rev-list", "--bisect-all", bad, "--not"],
                good,
                &["--", "."],
            ]
            .concat(),
        )?;
        Ok(listed
            .lines()
            .filter_map(|line| line.split(' ').next())
            .map(String::from)
            .collect())
    }

    fn parents(&self, commit: &str) -> Result<Vec<String>> {
        let listed = self.run(&["rev-list", "--parents", "-1", commit, "--", "."])?;
        Ok(listed
            .split_whitespace()
            .skip(1)
            .map(String::from)
            .collect())
    }
}
