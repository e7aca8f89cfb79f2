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
    cgroup,
    meter::message::{Canary, MeterSetup, Reply, Request},
    model::model,
    task::{Task, replies},
};

pub(crate) struct Meter {
    child: Child,
    requests: ChildStdin,
    replies: Box<dyn Iterator<Item = Result<Reply>> + Send>,
}

impl Meter {
    pub(crate) fn start(agent: &Agent, clock: Clock) -> Result<Self> {
        let setup = MeterSetup {
            port: agent.device().into(),
            clock,
            model: model().map(|model| model.pid),
            is_software: agent.device().provider.is_software(),
        };
        // Outside the workloads' cgroup, which a scenario may limit or empty.
        let mut command = agent.bystander_command();
        agent
            .workload_cgroup()
            .sibling(cgroup::METER)?
            .adopt(&mut command);
        let mut child = Task::Measure(setup).spawn(command)?;
        Ok(Self {
            requests: child.stdin.take().expect("stdin is piped"),
            replies: Box::new(replies(child.stdout.take().expect("stdout is piped"))),
            child,
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Makes the objects that a case keeps, or says what the device lacks for it.
    pub(crate) fn prepare(&mut self, case: Case, iterations: u32) -> Result<Option<String>> {
        match self.ask(&Request::Prepare { case, iterations })? {
            Reply::Done => Ok(None),
            Reply::Unsupported(why) => Ok(Some(why)),
            other => Err(broken(case, other)),
        }
    }

    pub(crate) fn measure(&mut self, case: Case, iterations: u32) -> Result<Sample> {
        match self.ask(&Request::Measure { case, iterations })? {
            Reply::Measured(sample) => Ok(sample),
            other => Err(broken(case, other)),
        }
    }

    pub(crate) fn settle(&mut self) -> Result<()> {
        match self.ask(&Request::Settle)? {
            Reply::Done => Ok(()),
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
