//! Runs the built `rdmalab` as a user would.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use rdmalab_kernel::{Cache, Kernel, Source};
use serde_json::Value;
use tempfile::TempDir;

/// Where a guest has the programs under test.
const GUEST_PROGRAMS: &str = "/run/rdmalab/bin";

/// The path of a program that was built beside these tests.
pub fn program(name: &str) -> PathBuf {
    if crate::is_in_guest() {
        return Path::new(GUEST_PROGRAMS).join(name);
    }
    let tests = env::current_exe().unwrap();
    let path = tests.ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is missing: run ci/build", path.display());
    path
}

/// A finished run. Its folder goes when this is dropped.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub out: PathBuf,
    _scratch: TempDir,
}

impl Run {
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.out.join(name))
            .unwrap_or_else(|error| panic!("{name}: {error}\n{}", self.stderr))
    }

    pub fn result(&self) -> serde_json::Value {
        serde_json::from_str(&self.file("result.json")).unwrap()
    }

    /// The records of the run's tracer.
    pub fn records(&self) -> crate::Records {
        crate::Records::parse(&self.file("incidents.jsonl"))
    }

    /// Asserts that one of its two outputs has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }
}

/// Runs `rdmalab COMMAND --out FOLDER REST...` in the project's root.
pub fn rdmalab(arguments: &[&str]) -> Run {
    rdmalab_with(arguments, |_| {})
}

/// Runs `rdmalab` with a formatted line of arguments, which is split as a shell would split it.
#[macro_export]
macro_rules! lab {
    ($($line:tt)*) => { $crate::rdmalab_line(&format!($($line)*), &[]) };
}

/// The same as [`lab!`], with these variables set.
pub fn rdmalab_line(line: &str, variables: &[(&str, &str)]) -> Run {
    let words = shell_words::split(line).unwrap();
    rdmalab_with(
        &Vec::from_iter(words.iter().map(String::as_str)),
        |command| {
            command.envs(variables.iter().copied());
        },
    )
}

/// `adjust` may set the environment or the working directory.
pub fn rdmalab_with(arguments: &[&str], adjust: impl FnOnce(&mut Command)) -> Run {
    let scratch = tempfile::tempdir().unwrap();
    let out = scratch.path().join("out");
    let mut command = command(arguments, &out);
    adjust(&mut command);

    let output = command.output().unwrap();
    Run {
        code: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
        out,
        _scratch: scratch,
    }
}

pub fn command(arguments: &[&str], out: &Path) -> Command {
    let mut command = Command::new(program("rdmalab"));
    command.arg(arguments[0]).arg("--out").arg(out);
    command.args(&arguments[1..]).current_dir(project_root());
    command
}

pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

/// Writes a shell script, such as a stand-in tracer, and returns its path.
pub fn script(folder: &Path, name: &str, body: &str) -> String {
    let path = folder.join(name);
    fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path.to_str().unwrap().into()
}

pub fn kernel() -> Kernel {
    let named = env::var_os("RDMALAB_KERNEL").map(PathBuf::from);
    let source = Source::choose(named.as_deref()).unwrap();
    Cache::from_environment()
        .unwrap()
        .kernel(&source, Default::default())
        .unwrap()
}

/// The lab's kernel is whichever the distribution has, and its drivers differ.
pub fn kernel_is_before(series: (u32, u32)) -> bool {
    rdmalab_kernel::series(&kernel().release).unwrap() < series
}

/// The cache's folder.
pub fn cache() -> PathBuf {
    Cache::from_environment().unwrap().folder
}

/// Runs `rdmalab repro LOG OPTIONS...`.
pub fn repro(log: &str, options: &[&str]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, log).unwrap();
    rdmalab(&[&["repro", file.path().to_str().unwrap()], options].concat())
}

/// The failures in the `repro.json` of a run.
pub fn failures(run: &Run) -> Vec<Value> {
    let mut document: Value = serde_json::from_str(&run.file("repro.json")).unwrap();
    serde_json::from_value(document["failures"].take()).unwrap()
}

/// The scenario of a failure's best candidate.
pub fn best_scenario(failure: &Value) -> toml::Table {
    let path = failure["candidates"][0]["scenario"].as_str().unwrap();
    fs::read_to_string(path).unwrap().parse().unwrap()
}
