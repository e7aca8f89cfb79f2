//! Follows a user's own program, or a client.

use std::time::Duration;

use rdmalab_protocol::{
    Error, Observation, Wait,
    exec::{Input, Streams},
};

use super::execution::{Execution, Halt, Step};
use crate::{
    clients,
    clock::{Deadline, limits},
    faults::traffic::is_flowing,
    program::Program,
    quota::Quota,
    stuck::hang,
};

/// An audit keeps only so much of the end of a program's output.
const BYTES_KEPT: usize = 600;

impl Execution<'_> {
    /// Runs the program to its end, or kills it once `limit` has passed on the host's clock.
    pub(super) fn program(&mut self, limit: Duration) -> Step {
        let (spec, is_audit) = (&self.trial.workload, self.is_audit());
        let words = match (self.console, &spec.client) {
            (Some(console), _) => console.words.clone(),
            (_, Some(client)) => clients::command(self.agent, client, spec.iterations)?,
            _ => spec.command.iter().map(Into::into).collect(),
        };
        let streams = self.console.map_or(Streams::Logged, |it| it.streams);
        let start = || Program::start(self.agent, &words, &spec.conditions, streams);
        let mut program = self.faults.launch(start)?;
        let quota = Quota::new("the command", limits().output);
        let (mut deadline, mut tail) = (Deadline::after(limit), Vec::new());
        (self.ending.exit_code, self.ending.timed_out) = (None, false);
        while self.ending.exit_code.is_none() {
            for input in self.agent.input().try_iter() {
                match input {
                    Input::Typed(chunk) => program.type_in(chunk.as_bytes()),
                    Input::Resized(window) => program.resize(window),
                    Input::Ended => program.close_input(),
                }
            }
            self.ending.exit_code = program.pump(|output| match output {
                Observation::Stdout(chunk) if self.console.is_none() => {
                    let bytes = chunk.as_bytes();
                    tail.extend_from_slice(bytes);
                    tail.drain(..tail.len().saturating_sub(BYTES_KEPT));
                    if !is_audit && quota.charge(bytes.len()).is_ok() {
                        self.pass_on(printed(bytes));
                    }
                }
                output => self.pass_on(output),
            })?;
            quota.check().map_err(Halt::Command)?;
            self.poll()?;
            let traffic = &mut self.faults.traffic;
            if traffic.is_waiting() && is_flowing(self.agent) {
                traffic.fire(self.agent)?;
            }
            if self.ending.exit_code.is_none() && deadline.passed() {
                if self.ending.timed_out {
                    return Err(Halt::Hang(hang("the process is stuck", program.pid())));
                }
                program.kill()?;
                (self.ending.timed_out, deadline) = (true, Deadline::of(Wait::Kill));
            }
        }
        if spec.client.is_some() && self.ending.exit_code == Some(clients::CANNOT_RUN) {
            let printed = String::from_utf8_lossy(&tail);
            let reason = printed.lines().last().unwrap_or_default();
            return Err(Error::CannotRun(reason.into()).into());
        } else if is_audit {
            self.pass_on(printed(&tail));
        }
        Ok(())
    }
}

fn printed(bytes: &[u8]) -> Observation {
    Observation::Printed {
        text: String::from_utf8_lossy(bytes).into(),
    }
}
