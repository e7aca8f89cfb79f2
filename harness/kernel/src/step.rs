//! Runs the programs that make a kernel, with a log and a progress bar.

use std::{
    collections::VecDeque,
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    error::{At, Error, Result},
    progress::Progress,
};

const LINES_SHOWN_ON_FAILURE: usize = 20;

/// Returns the user's PATH plus the system folders, since Debian leaves `sbin` out of it.
pub fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_default();
    if !path.is_empty() {
        path.push(":");
    }
    path.push("/usr/sbin:/usr/bin:/sbin:/bin");
    path
}

/// Finds a program, or names the Debian package that has it.
pub fn find_program(name: &str, package: &str) -> Result<PathBuf> {
    let executable = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|stat| stat.is_file() && stat.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&search_path())
        .map(|folder| folder.join(name))
        .find(executable)
        .ok_or_else(|| Error::CannotRun(format!("{name} is missing: apt-get install {package}")))
}

/// Returns a command whose process gets SIGTERM when this one ends, even by SIGKILL.
pub(crate) fn program(name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "TERM", "--"]).arg(name);
    command
}

/// The work folder, log and lock of one kernel build.
pub struct Steps {
    /// Scratch space, kept between attempts.
    pub work: PathBuf,
    log_path: PathBuf,
    log: File,
    lock: File,
}

impl Steps {
    /// Opens the log, and tells the user where it is.
    pub fn new(work: &Path, log_path: &Path, lock: File) -> Result<Self> {
        let log = File::options().append(true).create(true).open(log_path);
        let log = log.at(log_path)?;
        eprintln!("Making a kernel, once. Log: {}", log_path.display());
        Ok(Self {
            work: work.into(),
            log_path: log_path.into(),
            log,
            lock,
        })
    }

    /// Runs one command, and logs its output.
    pub fn run(&self, title: &str, command: &mut Command) -> Result<()> {
        self.run_counting(title, command, None)
    }

    /// Runs one command, and shows progress as the share of `expected_lines` that it has printed.
    pub fn run_counting(
        &self,
        title: &str,
        command: &mut Command,
        expected_lines: Option<u64>,
    ) -> Result<()> {
        let progress = match expected_lines {
            Some(lines) => Progress::estimating(title, lines),
            None => Progress::stages(title),
        };
        self.run_showing(title, command, Some(progress))
    }

    /// Runs one of many short commands, and shows nothing unless it fails.
    pub fn run_quietly(&self, title: &str, command: &mut Command) -> Result<()> {
        self.run_showing(title, command, None)
    }

    fn run_showing(
        &self,
        title: &str,
        command: &mut Command,
        progress: Option<Progress>,
    ) -> Result<()> {
        let mut tail = VecDeque::new();
        let outcome = self.follow(command, |line| {
            progress.iter().for_each(Progress::advance);
            if tail.len() == LINES_SHOWN_ON_FAILURE {
                tail.pop_front();
            }
            tail.push_back(String::from_utf8_lossy(line).into_owned());
        });
        drop(progress);
        outcome.map_err(|error| {
            Error::CannotRun(format!(
                "{title} failed: {error}\n{}\nThe whole log is {}",
                Vec::from(tail).join("\n"),
                self.log_path.display()
            ))
        })
    }

    fn follow(&self, command: &mut Command, mut on_line: impl FnMut(&[u8])) -> io::Result<()> {
        writeln!(&self.log, "+ {command:?}")?;
        let (output, writer) = io::pipe()?;
        // With the lock as its input, a step that outlives us still keeps the next run out.
        command.stdin(self.lock.try_clone()?);
        command.stdout(writer.try_clone()?).stderr(writer);
        let child = command.spawn();
        // The command holds the pipe's writing end until it is given another.
        command.stdout(io::stderr()).stderr(io::stderr());
        let mut child = child?;
        for line in BufReader::new(output).split(b'\n') {
            let line = line?;
            (&self.log).write_all(&[&line[..], b"\n"].concat())?;
            on_line(&line);
        }
        match child.wait()? {
            status if status.success() => Ok(()),
            status => Err(io::Error::other(status.to_string())),
        }
    }
}
