//! Runs command lines, on the host or in a guest. They start in the project's root, and find the programs under test first.

use std::{
    env,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use crate::{guest, program, project_root};

/// Runs a formatted command line with bash. It must succeed, and gives its output without the last newline.
#[macro_export]
macro_rules! sh {
    ($($line:tt)*) => { $crate::output_of(&format!($($line)*)) };
}

/// Starts a formatted command line in the background.
#[macro_export]
macro_rules! spawn {
    ($($line:tt)*) => { $crate::Background::start(&format!($($line)*)) };
}

fn bash(line: &str) -> Command {
    let first = [
        Some(program("rdmalab").with_file_name("")),
        guest::scratch_folder(),
    ]
    .into_iter()
    .flatten();
    let path =
        env::join_paths(first.chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", line])
        .env("PATH", path)
        .current_dir(project_root())
        .stdin(Stdio::null());
    bash
}

/// The function behind [`sh!`].
#[track_caller]
pub fn output_of(line: &str) -> String {
    let output = bash(line).output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(
        output.status.success(),
        "`{line}` failed with {}:\n{stdout}{stderr}",
        output.status
    );
    stdout.trim_end_matches('\n').into()
}

/// Runs a command line that may fail. Its output is dropped.
pub fn exit_code(line: &str) -> i32 {
    let status = bash(line)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .unwrap();
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap()
}

pub fn succeeds(line: &str) -> bool {
    exit_code(line) == 0
}

/// Waits until the condition holds, and fails the test if it does not in time.
#[track_caller]
pub fn within(seconds: u64, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "it did not happen within {seconds} s"
        );
        thread::sleep(Duration::from_millis(200));
    }
}

/// Waits until the command line succeeds.
#[track_caller]
pub fn until(seconds: u64, line: &str) {
    within(seconds, || succeeds(line));
}

pub fn sleep(seconds: u64) {
    thread::sleep(Duration::from_secs(seconds));
}

/// A command line in a process group of its own. Dropping it kills the group.
pub struct Background(Child);

impl Background {
    /// Start the line with `exec` if a signal is to reach its program, and not the shell.
    pub fn start(line: &str) -> Self {
        Self(bash(line).process_group(0).spawn().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Gives its exit code, unless a signal ended it.
    pub fn wait(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }

    /// Sends SIGKILL to its first process alone, and waits for that.
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // Once the first process has been waited for, its id may be another's.
        if !self.has_ended() {
            let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
            self.wait();
        }
    }
}
