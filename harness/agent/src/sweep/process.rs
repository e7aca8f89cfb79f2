//! The workload's processes, as the agent sees them.

use std::{
    fs,
    io::Write,
    process::Child,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rdmalab_protocol::{Error, Wait, sweep::Pass, workload::Port};

use rdmalab_verbs::tamper::Record;

use super::message::{Manner, Order, Reply};
use crate::{
    agent::Agent,
    clock::Deadline,
    task::{Task, replies},
};

/// Longer than any time-out in rxe, whose 50 s for an object's last reference may come twice.
const STUCK: Duration = Duration::from_secs(180);
/// The instruction clock leaps while the guest reads the host's files, so the host must agree.
const STUCK_ON_THE_HOST: Duration = Duration::from_secs(2);

/// Why a case cannot go on.
pub(crate) enum CaseError {
    /// What never ended, and its kernel stack.
    Hang(String, String),
    Error(Error),
}

impl From<Error> for CaseError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<CaseError> for Error {
    fn from(halt: CaseError) -> Self {
        match halt {
            CaseError::Hang(what, stack) => Self::CannotRun(format!("{what}\n{stack}")),
            CaseError::Error(error) => error,
        }
    }
}

pub(crate) type Step<T = ()> = Result<T, CaseError>;

/// Waits for what the thread `tid` owes. `what` says that it never came.
pub(crate) fn await_from<T>(source: &Receiver<T>, tid: u32, what: &str) -> Step<T> {
    let began = Instant::now();
    let agreed = Deadline::after(STUCK_ON_THE_HOST);
    // On the instruction clock, a busy loop would take many minutes to reach `STUCK`.
    let spinning = Deadline::of(Wait::Answer);
    while !(spinning.passed() || (began.elapsed() > STUCK && agreed.passed())) {
        match source.recv_timeout(Duration::from_secs(1)) {
            Ok(item) => return Ok(item),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::CannotRun("the workload's first process died".into()).into());
            }
        }
    }
    let stack = fs::read_to_string(format!("/proc/{tid}/stack")).unwrap_or_default();
    Err(CaseError::Hang(what.into(), stack))
}

pub(crate) struct Worker {
    parent: Child,
    replies: Receiver<Result<Reply, Error>>,
    /// The child, while it lives.
    pid: Option<u32>,
    /// What ended a child, if a signal did.
    pub signal: Option<i32>,
}

impl Worker {
    pub(crate) fn start(agent: &Agent) -> Step<Self> {
        let mut parent = Task::Sweep(agent.device().into()).spawn(agent.workload_command())?;
        let mut output = replies(parent.stdout.take().expect("stdout is piped"));
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || output.try_for_each(|reply| sender.send(reply)));
        Ok(Self {
            parent,
            replies,
            pid: None,
            signal: None,
        })
    }

    /// Gives the child's id. It has not opened the device yet.
    pub(crate) fn fork(&mut self, port: Port) -> Step<u32> {
        self.send(&Order::Fork(port));
        while self.pid.is_none() {
            self.next()?;
        }
        Ok(self.pid.unwrap_or_default())
    }

    /// The process that forks the others.
    pub(crate) fn parent(&self) -> u32 {
        self.parent.id()
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.pid.is_some()
    }

    pub(crate) fn run(&mut self, workload: &str) -> Step<Pass> {
        Ok(self.run_as(workload, Manner::default())?.0)
    }

    pub(crate) fn run_as(&mut self, workload: &str, manner: Manner) -> Step<(Pass, Record)> {
        self.run_disturbed(workload, manner, |_| Ok(()))
    }

    /// Calls `disturb` once `UntilStopped` traffic is in full flow. A killed pass has no calls.
    pub(crate) fn run_disturbed(
        &mut self,
        workload: &str,
        manner: Manner,
        mut disturb: impl FnMut(&Self) -> Step,
    ) -> Step<(Pass, Record)> {
        self.send(&Order::Run(workload.into(), manner));
        while self.is_alive() {
            match self.next()? {
                Reply::Ran(pass, record) => return Ok((pass, *record)),
                Reply::Flowing => {
                    disturb(self)?;
                    self.send(&Order::Stop);
                }
                _ => {}
            }
        }
        Ok(Default::default())
    }

    /// Gives the KiB that the child still had pinned.
    pub(crate) fn exit(&mut self) -> Step<i64> {
        let mut pinned = 0;
        if self.is_alive() {
            self.send(&Order::Exit);
        }
        while self.is_alive() {
            if let Reply::Pinned(kib) = self.next()? {
                pinned = kib;
            }
        }
        Ok(pinned)
    }

    pub(crate) fn kill(&self) {
        if let Some(pid) = self.pid {
            // It has just ended, if this fails.
            let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
    }

    fn send(&mut self, order: &Order) {
        let line = serde_json::to_string(order).expect("an order is plain data") + "\n";
        // A closed pipe shows when the reply is awaited.
        let _ = (self.parent.stdin.as_mut()).map(|input| input.write_all(line.as_bytes()));
    }

    fn next(&mut self) -> Step<Reply> {
        let tid = self.pid.unwrap_or(self.parent.id());
        let reply = await_from(&self.replies, tid, "the process is stuck")??;
        match reply {
            Reply::Forked(pid) => self.pid = Some(pid),
            Reply::Ended(signal) => (self.pid, self.signal) = (None, self.signal.or(signal)),
            _ => {}
        }
        Ok(reply)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
        let _ = self.parent.kill();
        // Waiting could hold up the agent for good, if it is stuck in the driver.
        let _ = self.parent.try_wait();
    }
}
