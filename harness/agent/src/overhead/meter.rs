//! The measuring process, as the agent sees it.

use std::{
    io::Write,
    process::{Child, ChildStdin},
};

use rdmalab_protocol::{
    Clock, Context, Error, Result,
    overhead::{Case, Sample},
};
use rdmatrace_model::errno::Errno;

use crate::{
    agent::Agent,
    meter::message::{Canary, Reply, Request},
    model::process::model,
    task::{Task, replies},
};

pub(crate) struct Meter {
    child: Child,
    requests: ChildStdin,
    replies: Box<dyn Iterator<Item = Result<Reply>> + Send>,
}

impl Meter {
    pub(crate) fn start(agent: &Agent, clock: Clock) -> Result<Self> {
        let model = model().map(|model| model.pid);
        let mut child =
            Task::Measure(agent.device().into(), clock, model).spawn(agent.workload_command())?;
        Ok(Self {
            requests: child.stdin.take().expect("stdin is piped"),
            replies: Box::new(replies(child.stdout.take().expect("stdout is piped"))),
            child,
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The inner error says what the device lacks.
    pub(crate) fn measure(
        &mut self,
        case: Case,
        iterations: u32,
    ) -> Result<Result<Sample, String>> {
        match self.ask(&Request::Measure { case, iterations })? {
            Reply::Measured(sample) => Ok(Ok(sample)),
            Reply::Unsupported(why) => Ok(Err(why)),
            other => Err(broken(case, other)),
        }
    }

    pub(crate) fn settle(&mut self) -> Result<()> {
        match self.ask(&Request::Settle)? {
            Reply::Settled => Ok(()),
            other => Err(broken("warming up", other)),
        }
    }

    /// The call is made by the main thread, whose id is [`Meter::pid`].
    pub(crate) fn fail(&mut self, canary: Canary) -> Result<Errno> {
        match self.ask(&Request::Fail(canary))? {
            Reply::Failed(errno) => Ok(errno),
            other => Err(broken("the canary", other)),
        }
    }

    fn ask(&mut self, request: &Request) -> Result<Reply> {
        let line = serde_json::to_string(request).expect("a request is plain data") + "\n";
        (self.requests.write_all(line.as_bytes())).or_cannot_run("reach the measuring process")?;
        let died = || Error::CannotRun("the measuring process died".into());
        self.replies.next().ok_or_else(died)?
    }
}

fn broken(what: impl std::fmt::Display, reply: Reply) -> Error {
    Error::CannotRun(match reply {
        Reply::Broken(why) | Reply::Unsupported(why) => format!("{what}: {why}"),
        _ => format!("{what}: the measuring process answered another request"),
    })
}

impl Drop for Meter {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
