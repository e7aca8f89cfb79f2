//! A running guest, and the conversation with its agent.

use std::{fs::File, io, os::unix::fs::FileExt, time::Duration};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::Serialize;

use super::{
    Accelerator, Machine, console,
    link::{Broken, Link},
    qemu::{Files, Qemu},
};
use crate::{
    agent::wire::{self, EVENT_MARK, ToAgent, ToHost},
    error::{Context, Error, Result},
};

const DEFAULT_SILENCE: Duration = Duration::from_secs(60);
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Guest {
    link: Link,
    console: File,
    pub accelerator: Accelerator,
    pub silence: Duration,
    /// Why the guest takes no more jobs.
    lost: Option<Error>,
}

pub struct Boot<'a> {
    pub qemu: &'a Qemu,
    pub machine: Machine,
    pub image: &'a std::path::Path,
    pub initramfs: &'a File,
}

impl Boot<'_> {
    /// Returns once the agent has spoken.
    pub fn start(&self, accelerator: Accelerator, deadline: Duration) -> Result<Guest> {
        let spawn = || -> io::Result<Guest> {
            let console = tempfile::tempfile()?;
            fcntl(&console, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
            let files = Files {
                image: self.image,
                initramfs: self.initramfs,
                console: &console,
            };
            Ok(Guest {
                link: Link::spawn(self.qemu.command(self.machine, accelerator, &files)?)?,
                console,
                accelerator,
                silence: DEFAULT_SILENCE,
                lost: None,
            })
        };
        let mut guest = spawn().or_cannot_run("cannot start QEMU")?;
        guest.link.set_deadline(Duration::MAX);
        let line = guest.receive(deadline, deadline)?;
        match serde_json::from_slice(&line) {
            Ok(ToHost::Hello { version }) if version == env!("CARGO_PKG_VERSION") => Ok(guest),
            _ => Err(Error::CannotRun(format!(
                "the agent is not this version of rdmalab: it said {}",
                String::from_utf8_lossy(&line).trim()
            ))),
        }
    }
}

impl Guest {
    /// Runs one job. `on_event` gets each event's JSON.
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

    /// What the guest's kernel, and QEMU itself, have printed.
    pub fn console(&self) -> String {
        let length = self.console.metadata().map_or(0, |stat| stat.len());
        let mut bytes = vec![0; length as usize];
        let _ = self.console.read_exact_at(&mut bytes, 0);
        String::from_utf8_lossy(&bytes).replace('\r', "")
    }

    fn receive(&mut self, silence: Duration, deadline: Duration) -> Result<Vec<u8>> {
        let symptom = match self.link.receive(silence) {
            Ok(line) => return Ok(line),
            Err(Broken::Interrupted) => return Err(self.abandon(Error::Interrupted)),
            Err(Broken::Silent) => {
                format!("the guest hung: it was silent for {} s", silence.as_secs())
            }
            Err(Broken::Overdue) => format!(
                "the job hung: the guest still answered, but had not finished after {} s",
                deadline.as_secs()
            ),
            Err(Broken::Closed) => match self.link.exit_status(EXIT_PATIENCE) {
                Some(status) if status.success() => "the guest rebooted".into(),
                Some(status) => format!("QEMU died ({status})"),
                None => "QEMU closed its output".into(),
            },
        };
        self.link.kill();
        let text = self.console();
        Err(self.abandon(Error::TargetLost {
            what: console::cause(&text).map_or(symptom, String::from),
            console: console::excerpt(&text),
        }))
    }

    fn abandon(&mut self, error: Error) -> Error {
        self.link.kill();
        self.lost.insert(error).clone()
    }
}

fn silence_limit(default: Duration) -> Result<Duration> {
    const VARIABLE: &str = "RDMALAB_SILENCE_SECONDS";
    std::env::var(VARIABLE).map_or(Ok(default), |text| {
        text.parse().map(Duration::from_secs).or_bad_input(VARIABLE)
    })
}
