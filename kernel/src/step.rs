//! Runs the programs that make a kernel, with a log and a progress bar.

use std::{
    collections::VecDeque,
    env,
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::{prctl, signal::Signal};

use crate::error::{At, Error, Result};

const LINES_SHOWN_ON_FAILURE: usize = 20;

/// The user's PATH, then the folders where Debian keeps programs out of an ordinary user's sight.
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

pub struct Steps {
    /// Scratch space, kept between attempts.
    pub work: PathBuf,
    log_path: PathBuf,
    log: File,
    lock: File,
}

impl Steps {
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

    pub fn run(&self, title: &str, command: &mut Command) -> Result<()> {
        self.run_counting(title, command, None)
    }

    /// Shows progress as the share of `expected_lines` that the command has printed.
    pub fn run_counting(
        &self,
        title: &str,
        command: &mut Command,
        expected_lines: Option<u64>,
    ) -> Result<()> {
        let progress = Progress::start(title, expected_lines);
        let mut tail = VecDeque::new();
        let outcome = self.follow(command, |line| {
            progress.advance();
            if tail.len() == LINES_SHOWN_ON_FAILURE {
                tail.pop_front();
            }
            tail.push_back(String::from_utf8_lossy(line).into_owned());
        });
        progress.bar.finish_and_clear();
        outcome.map_err(|error| {
            Error::CannotRun(format!(
                "{title} failed: {}: {error}\n{}\nThe whole log is {}",
                command.get_program().display(),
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
        // SAFETY: prctl is async-signal-safe, and the closure allocates nothing.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)) };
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

/// A bar on a terminal, and a line for each tenth in a CI log.
struct Progress {
    bar: ProgressBar,
}

impl Progress {
    fn start(title: &str, length: Option<u64>) -> Self {
        let (bar, template) = match length {
            Some(length) => (
                ProgressBar::new(length),
                "{msg} {wide_bar} {percent}% {elapsed}",
            ),
            None => (ProgressBar::new_spinner(), "{msg} {spinner} {elapsed}"),
        };
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        bar.set_message(title.to_owned());
        if bar.is_hidden() {
            eprintln!("{title}");
        } else {
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Self { bar }
    }

    fn advance(&self) {
        let done = self.bar.position() + 1;
        // The length is an estimate, so the bar stops short of its end.
        let Some(length) = self.bar.length().filter(|length| done < *length) else {
            return;
        };
        self.bar.set_position(done);
        let tenths = done * 10 / length;
        if self.bar.is_hidden() && tenths > (done - 1) * 10 / length {
            eprintln!("{} {tenths}0%", self.bar.message());
        }
    }
}
