//! The conversation with one agent.

use std::{fs::File, io, os::unix::fs::FileExt, process::Command, time::Duration};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rdmalab_agent::{
    job::Job,
    wire,
    wire::{EVENT_MARK, ToAgent, ToHost},
};
use rdmalab_protocol::{Context, Error, Result};
use serde::Serialize;

use crate::{
    console,
    link::{Broken, Link},
};

const DEFAULT_SILENCE: Duration = Duration::from_secs(60);
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// How long a real host gets to put things back.
const FAREWELL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Guest,
    Host,
}

pub struct Session {
    link: Link,
    side: Side,
    /// A guest's console, and what QEMU or a launcher writes to standard error.
    console: File,
    pub silence: Duration,
    /// Why the agent takes no more jobs.
    lost: Option<Error>,
}

impl Session {
    /// `command` is given the console's file.
    pub fn spawn(
        side: Side,
        command: impl FnOnce(&File) -> io::Result<Command>,
    ) -> io::Result<Self> {
        let console = tempfile::tempfile()?;
        fcntl(&console, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        let mut command = command(&console)?;
        command.stderr(console.try_clone()?);
        Ok(Self {
            link: Link::spawn(command)?,
            side,
            console,
            silence: DEFAULT_SILENCE,
            lost: None,
        })
    }

    /// Sends back what `answer` makes of each line that comes before the agent's first.
    pub fn await_greeting(
        &mut self,
        deadline: Duration,
        answer: impl Fn(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<()> {
        self.link.set_deadline(deadline);
        loop {
            let line = self.receive(deadline, deadline)?;
            match serde_json::from_slice(&line) {
                Ok(ToHost::Hello { version }) if version == env!("CARGO_PKG_VERSION") => {
                    self.link.start_ticking();
                    return Ok(());
                }
                Ok(ToHost::Hello { version }) => {
                    let why = format!("the agent is rdmalab {version}, and this is not");
                    return Err(Error::CannotRun(why));
                }
                _ => self.link.send(&answer(&line)?),
            }
        }
    }

    pub fn run<J: Job>(
        &mut self,
        job: J,
        deadline: Duration,
        mut on_event: impl FnMut(J::Event) -> Result<()>,
    ) -> Result<()> {
        self.call(J::NAME, &job, deadline, |json| {
            on_event(serde_json::from_slice(json).or_cannot_run("cannot read the agent's event")?)
        })
    }

    /// `on_event` gets each event's JSON.
    pub fn call(
        &mut self,
        name: &str,
        job: &impl Serialize,
        deadline: Duration,
        mut on_event: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if let Some(error) = &self.lost {
            return Err(error.clone());
        }
        let request = serde_json::to_string(job).and_then(|job| {
            let name = name.into();
            wire::line(&ToAgent::Job { name, job })
        });
        self.link
            .send(&request.or_bad_input("cannot pass the job to the target")?);
        self.link.set_deadline(deadline);
        let silence = silence_limit(self.silence)?;
        loop {
            let line = self.receive(silence, deadline)?;
            let handled = match line.strip_prefix(&[EVENT_MARK]) {
                Some(event) => on_event(event),
                None => match serde_json::from_slice(&line) {
                    Ok(ToHost::Done(outcome)) => return outcome,
                    other => other.map(drop).or_cannot_run("cannot read the agent"),
                },
            };
            // The job is still running, and its events would be taken for the next one's.
            handled.map_err(|error| self.abandon(error))?;
        }
    }

    pub fn console(&self) -> String {
        let length = self.console.metadata().map_or(0, |stat| stat.len());
        let mut bytes = vec![0; length as usize];
        let _ = self.console.read_exact_at(&mut bytes, 0);
        String::from_utf8_lossy(&bytes).replace('\r', "")
    }

    fn receive(&mut self, silence: Duration, deadline: Duration) -> Result<Vec<u8>> {
        let noun = if self.side == Side::Guest {
            "guest"
        } else {
            "host"
        };
        let symptom = match self.link.receive(silence) {
            Ok(line) => return Ok(line),
            Err(Broken::Interrupted) => return Err(self.abandon(Error::Interrupted)),
            Err(Broken::Silent) => {
                self.link.kill();
                format!("the {noun} hung: it was silent for {} s", silence.as_secs())
            }
            Err(Broken::Overdue) => format!(
                "the job hung: the {noun} still answered, but had not finished after {} s",
                deadline.as_secs()
            ),
            Err(Broken::Closed) if self.side == Side::Host => "the host was lost".into(),
            Err(Broken::Closed) => match self.link.exit_status(EXIT_PATIENCE) {
                Some(status) if status.success() => "the guest rebooted".into(),
                Some(status) => format!("QEMU died ({status})"),
                None => "QEMU closed its output".into(),
            },
        };
        self.end();
        let text = self.console();
        Err(self.abandon(Error::TargetLost {
            what: console::cause(&text).map_or(symptom, String::from),
            console: console::excerpt(&text),
        }))
    }

    fn abandon(&mut self, error: Error) -> Error {
        self.end();
        self.lost.insert(error).clone()
    }

    pub fn end(&mut self) {
        if self.side == Side::Host {
            self.link.hang_up(FAREWELL);
        }
        self.link.kill();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end();
    }
}

pub fn silence_limit(default: Duration) -> Result<Duration> {
    const VARIABLE: &str = "RDMALAB_SILENCE_SECONDS";
    std::env::var(VARIABLE).map_or(Ok(default), |text| {
        text.parse().map(Duration::from_secs).or_bad_input(VARIABLE)
    })
}
