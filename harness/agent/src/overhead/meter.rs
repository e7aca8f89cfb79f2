//! The measuring process, as the agent sees it.

use rdmalab_protocol::{
    Clock, Context, Error, Result,
    overhead::{Case, Sample},
};
use rdmatrace_model::errno::Errno;

use crate::{
    agent::Agent,
    cgroup,
    meter::message::{Canary, MeterOrder, MeterReply, MeterSetup},
    model::model,
    worker::{
        Workers,
        message::{Order, Reply},
    },
};

pub(crate) struct Meter {
    worker: Workers,
    pid: u32,
}

impl Meter {
    pub(crate) fn start(agent: &Agent, clock: Clock) -> Result<Self> {
        let setup = MeterSetup {
            port: (&agent.device).into(),
            clock,
            model: model().map(|model| model.pid),
            is_software: agent.device.provider.is_software(),
        };
        // Outside the workloads' cgroup, which a scenario may limit or empty.
        let mut command = agent.bystander_command();
        super::variables::make_steady(&mut command);
        agent.cgroup.sibling(cgroup::METER)?.adopt(&mut command);
        let worker = Workers::single(command)?;
        let mut meter = Self {
            pid: worker.pids()[0],
            worker,
        };
        match meter.ask(MeterOrder::Open(setup))? {
            MeterReply::Done => Ok(meter),
            other => Err(broken("cannot open the device", other)),
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid
    }

    /// Makes the objects that a case keeps, or says what the device lacks for it.
    pub(crate) fn prepare(&mut self, case: Case, iterations: u32) -> Result<Option<String>> {
        match self.ask(MeterOrder::Prepare { case, iterations })? {
            MeterReply::Done => Ok(None),
            MeterReply::Unsupported(why) => Ok(Some(why)),
            other => Err(broken(case, other)),
        }
    }

    pub(crate) fn measure(&mut self, case: Case, iterations: u32) -> Result<Sample> {
        match self.ask(MeterOrder::Measure { case, iterations })? {
            MeterReply::Measured(sample) => Ok(sample),
            other => Err(broken(case, other)),
        }
    }

    pub(crate) fn settle(&mut self) -> Result<()> {
        match self.ask(MeterOrder::Settle)? {
            MeterReply::Done => Ok(()),
            other => Err(broken("warming up", other)),
        }
    }

    /// The call is made by the main thread, whose id is [`Meter::pid`].
    pub(crate) fn fail(&mut self, canary: Canary) -> Result<Errno> {
        match self.ask(MeterOrder::Fail(canary))? {
            MeterReply::Failed(errno) => Ok(errno),
            other => Err(broken("the canary", other)),
        }
    }

    fn ask(&mut self, order: MeterOrder) -> Result<MeterReply> {
        let mut answer = None;
        self.worker.order(&Order::Meter(order));
        self.worker.wait(|reply| {
            if let Reply::Meter(reply) = reply {
                answer = Some(reply);
            }
        });
        answer.or_cannot_run("the measuring process died")
    }
}

fn broken(what: impl std::fmt::Display, reply: MeterReply) -> Error {
    Error::CannotRun(match reply {
        MeterReply::Broken(why) | MeterReply::Unsupported(why) => format!("{what}: {why}"),
        _ => format!("{what}: the measuring process answered another request"),
    })
}
