//! One process: its devices, its failures, and the records that it is owed.

use std::{collections::BTreeMap, sync::Arc};

use rdmatrace_model::{
    outcome::{self, Ending, Gravity, Suspect},
    record::{Caller, Fatal, Process, ProcessState, Record},
};

use super::{
    probes::Probes,
    progress::{Aftermath, Progress},
};

/// The devices that a process opens within this time share one record.
const OPENING_NS: u64 = 1_000_000_000;
/// Of one process. The oldest gives way, unless it is grave.
const MOST_KINDS: usize = 32;

/// One kind of failure of a process.
pub(super) struct Kind {
    pub what: String,
    pub cause: String,
    pub call: Option<Aftermath>,
    pub device: Option<Arc<str>>,
    pub suspect: Suspect,
}

/// What is known of one process.
#[derive(Default)]
pub(super) struct Tracked {
    pub caller: Caller,
    /// By device: how often it is open, and when it was last closed.
    pub devices: BTreeMap<Arc<str>, (u32, u64)>,
    /// The devices that no record has named yet, and when the first was opened.
    pub unsaid: Option<(u64, Vec<Arc<str>>)>,
    pub kinds: Vec<Kind>,
    pub probes: Probes,
}

pub(super) fn microseconds(time_ns: u64) -> i64 {
    (time_ns / 1000) as i64
}

/// The exit code or the signal in a status as `wait` gives it.
pub(super) fn decode(status: i32) -> (Option<i32>, Option<i32>) {
    match libc::WIFSIGNALED(status) {
        true => (None, Some(libc::WTERMSIG(status))),
        false => (Some(libc::WEXITSTATUS(status)), None),
    }
}

pub(super) fn suspect(gravity: Gravity, time_ns: u64, went_on: Option<bool>) -> Suspect {
    let time = microseconds(time_ns);
    Suspect {
        gravity,
        first: time,
        last: time,
        is_of_device: false,
        went_on,
    }
}

impl Kind {
    /// As of the end of its process. Having looked for another way is no progress if that failed at once.
    fn at_end(&self, ending: Ending, end: i64) -> Suspect {
        let has_only_looked = self
            .call
            .as_ref()
            .is_some_and(|it| it.progress == Progress::Looked);
        let gave_up = has_only_looked
            && ending == Ending::Failed
            && end - self.suspect.last <= outcome::AT_ONCE;
        Suspect {
            went_on: if gave_up {
                Some(false)
            } else {
                self.suspect.went_on
            },
            ..self.suspect
        }
    }
}

impl Tracked {
    pub fn add(&mut self, mut new: Kind) {
        let is_same = |old: &Kind| {
            (&old.what, &old.cause, &old.device) == (&new.what, &new.cause, &new.device)
        };
        if let Some(at) = self.kinds.iter().position(is_same) {
            let Kind {
                suspect: old, call, ..
            } = self.kinds.remove(at);
            if let Some((new, last)) = new.call.as_mut().zip(call) {
                new.follow(&last);
            }
            if old.went_on != Some(true) && new.suspect.first - old.last <= outcome::LONGEST_STALL {
                new.suspect.first = old.first;
            }
        } else if self.kinds.len() >= MOST_KINDS {
            let slight = self
                .kinds
                .iter()
                .position(|it| it.suspect.gravity < Gravity::Grave);
            self.kinds.remove(slight.unwrap_or(0));
        }
        self.kinds.push(new);
    }

    pub fn turn(&mut self) {
        let calls = self.kinds.iter_mut().flat_map(|it| &mut it.call);
        calls.for_each(|call| call.has_turned = true);
    }

    fn record(&self, state: ProcessState, time_ns: u64) -> Process {
        Process {
            state,
            pid: self.caller.pid,
            comm: self.caller.comm.clone(),
            cgroup: self.caller.cgroup.clone(),
            time_ns,
            ..Process::default()
        }
    }

    fn opened(&mut self, now_ns: u64) -> Option<Process> {
        let (time_ns, devices) = self
            .unsaid
            .take_if(|it| it.0.saturating_add(OPENING_NS) <= now_ns)?;
        Some(Process {
            device: devices.first().cloned(),
            devices: if devices.len() > 1 {
                devices
            } else {
                Vec::new()
            },
            ..self.record(ProcessState::Opened, time_ns)
        })
    }

    pub fn flush(&mut self, now_ns: u64) -> Vec<Record> {
        let opened = self.opened(now_ns).map(|it| Record::Process(it.into()));
        let probes = self
            .probes
            .flush(now_ns)
            .into_iter()
            .map(|it| Record::Incident(it.into()));
        opened.into_iter().chain(probes).collect()
    }

    pub fn ended(&self, time_ns: u64, status: i32) -> Process {
        let (exit_code, signal) = decode(status);
        let ending = Ending::of(exit_code, signal);
        let end = microseconds(time_ns);
        let suspects = Vec::from_iter(self.kinds.iter().map(|it| it.at_end(ending, end)));
        let culprit = outcome::culprit(&suspects, ending, end).map(|at| &self.kinds[at]);
        let unresolved = (self.kinds.iter().zip(&suspects))
            .filter(|(kind, suspect)| kind.call.is_some() && suspect.went_on == Some(false))
            .map(|(kind, _)| kind.what.clone());
        Process {
            exit_code,
            signal,
            unresolved: (ending != Ending::Well).then(|| unresolved.collect()),
            ended_on: culprit.map(|it| Fatal {
                what: it.what.clone(),
                cause: it.cause.clone(),
                is_call: it.call.is_some(),
            }),
            ..self.record(ProcessState::Ended, time_ns)
        }
    }
}
