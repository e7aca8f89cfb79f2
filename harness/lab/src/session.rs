//! The conversation with one agent.

use std::{fs::File, io, os::unix::fs::FileExt, process::Command, time::Duration};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rdmalab_protocol::{
    Breakdown, Context, Error, Flood, Limits, Loss, Result, Wait,
    job::{AnyJob, Job},
    wire::{self, EVENT_MARK, LONGEST_MESSAGE, ToAgent, ToHost},
};

use crate::{
    console,
    link::{Broken, Link},
};

const EXIT_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remote {
    Guest,
    Host,
}

pub(crate) struct Session {
    pub link: Link,
    side: Remote,
    /// A guest's console, and what QEMU or a launcher writes to standard error.
    console: File,
    /// How much the console held when the last job ended.
    console_seen: usize,
    pub limits: Limits,
    pub silence: Duration,
    /// How the target ended, unless the harness let go of it.
    pub loss: Option<Loss>,
    /// Why the agent takes no more jobs.
    refusal: Option<Error>,
}

impl Session {
    /// `command` is given the console's file.
    pub(crate) fn spawn(
        side: Remote,
        limits: Limits,
        command: impl FnOnce(&File) -> io::Result<Command>,
    ) -> io::Result<Self> {
        let console = tempfile::tempfile()?;
        fcntl(&console, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        let mut command = command(&console)?;
        log::debug!("starting {command:?}");
        command.stderr(console.try_clone()?);
        Ok(Self {
            link: Link::spawn(command)?,
            side,
            console,
            console_seen: 0,
            limits,
            silence: limits.of(Wait::Silence),
            loss: None,
            refusal: None,
        })
    }

    /// Sends back what `answer` makes of each line that comes before the agent's first.
    pub(crate) fn await_greeting(
        &mut self,
        deadline: Duration,
        answer: impl Fn(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<()> {
        self.link.set_deadline(deadline);
        loop {
            let line = self.receive(deadline, deadline)?;
            match serde_json::from_slice(&line) {
                Ok(ToHost::Hello { version }) if rdmalab_protocol::is_own_version(&version) => {
                    self.link.start_ticking();
                    return Ok(());
                }
                Ok(ToHost::Hello { version }) => {
                    let own = rdmalab_protocol::version();
                    let why = format!("the agent is rdmalab {version}, and this is {own}");
                    return Err(Error::CannotRun(why));
                }
                _ => self.link.send(&answer(&line)?),
            }
        }
    }

    /// Runs a job within its deadline.
    pub(crate) fn run<J: Job>(
        &mut self,
        job: J,

        mut on_event: impl FnMut(J::Event) -> Result<()>,
    ) -> Result<()> {
        if let Some(error) = &self.refusal {
            return Err(error.clone());
        }
        let job: AnyJob = job.into();
        let deadline = job.deadline(&self.limits);
        log::debug!("sending the job {}, which has {deadline:?}", job.name());
        let request = wire::line(&ToAgent::Job(job));
        self.link
            .send(&request.or_bad_input("cannot pass the job to the target")?);
        self.link.set_deadline(deadline);

        loop {
            let line = self.receive(self.silence, deadline)?;
            let handled = match line.strip_prefix(&[EVENT_MARK]) {
                Some(event) => serde_json::from_slice(event)
                    .or_cannot_run("cannot read the agent's event")
                    .and_then(&mut on_event),
                None => match serde_json::from_slice(&line) {
                    Ok(ToHost::Done(outcome)) => {
                        self.console_seen = self.console_bytes();
                        return outcome;
                    }
                    other => other.map(drop).or_cannot_run("cannot read the agent"),
                },
            };
            // The job is still running, and its events would be taken for the next one's.
            handled.map_err(|error| self.abandon(error))?;
        }
    }

    /// Runs a job that has one event, and gives that.
    pub(crate) fn ask<J: Job>(&mut self, job: J) -> Result<J::Event> {
        let mut answer = None;
        self.run(job, |event| {
            answer = Some(event);
            Ok(())
        })?;
        answer.ok_or_else(no_answer::<J>)
    }

    /// What the console has printed from this byte on, up to the limit on output.
    pub(crate) fn console(&self, start: usize) -> String {
        let mut bytes = vec![
            0;
            self.console_bytes()
                .saturating_sub(start)
                .min(self.limits.output.0)
        ];
        let _ = self.console.read_exact_at(&mut bytes, start as u64);
        String::from_utf8_lossy(&bytes).replace('\r', "")
    }

    fn receive(&mut self, silence: Duration, deadline: Duration) -> Result<Vec<u8>> {
        let noun = match self.side {
            Remote::Guest => "guest",
            Remote::Host => "host",
        };
        let breakdown = match self.link.receive(silence) {
            // Ticks are answered every second, so the console is looked at that often.
            Ok(line)
                if line.starts_with(&[EVENT_MARK])
                    || self.console_bytes() <= self.limits.output.0 =>
            {
                return Ok(line);
            }
            Ok(_) => Breakdown::Flooded(Flood::Total("the console", self.limits.output)),
            Err(Broken::Flooded) => Breakdown::Flooded(Flood::Line("the agent", LONGEST_MESSAGE)),
            Err(Broken::Interrupted) => return Err(self.abandon(Error::Interrupted)),
            Err(Broken::Silent) => {
                self.link.kill();
                Breakdown::Silent(noun, silence.as_secs())
            }
            Err(Broken::Overdue) => Breakdown::Overdue(noun, deadline.as_secs()),
            Err(Broken::Closed) if self.side == Remote::Host => Breakdown::Disconnected,
            Err(Broken::Closed) => match self.link.exit_status(EXIT_PATIENCE) {
                Some(status) if status.success() => Breakdown::Rebooted,
                Some(status) => Breakdown::QemuDied(status),
                None => Breakdown::QemuClosed,
            },
        };
        self.end();
        let console = self.console(0);
        let loss = Loss {
            breakdown: console::cause(&console).map_or(breakdown, Breakdown::Crashed),
            excerpt: console::excerpt(&console),
            console: self.console(self.console_seen),
        };
        log::debug!("the target is lost: {}", loss.breakdown);
        self.loss = Some(loss.clone());
        Err(self.abandon(loss.into()))
    }

    fn console_bytes(&self) -> usize {
        self.console
            .metadata()
            .map_or(0, |stat| stat.len() as usize)
    }

    fn abandon(&mut self, error: Error) -> Error {
        self.end();
        self.refusal.insert(error).clone()
    }

    pub(crate) fn end(&mut self) {
        if self.side == Remote::Host {
            self.link.hang_up(self.limits.of(Wait::Farewell));
        }
        self.link.kill();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end();
    }
}

pub(crate) fn no_answer<J>() -> Error {
    Error::CannotRun(format!(
        "the job {} gave no answer",
        std::any::type_name::<J>()
    ))
}
