//! Follows each process that uses RDMA to its end, and finds the failure that it ended on.

mod probes;
mod progress;
pub(crate) mod stuck;
mod tracked;

use std::collections::VecDeque;

use rdmatrace_model::{
    outcome::{Ending, Gravity, Suspect},
    record::{Caller, Event, Incident, Record},
};
use rustc_hash::FxHashMap;

use self::{
    progress::{Aftermath, Progress},
    tracked::{Kind, Tracked, decode, microseconds, suspect},
};

/// An end waits this long for the errors that only polling finds.
const LINGER_NS: u64 = 2_000_000_000;

/// The processes that have opened a device or failed a call.
#[derive(Default)]
pub(crate) struct Processes {
    living: FxHashMap<u32, Tracked>,
    /// Oldest first, each with the time and the status of its end.
    ended: VecDeque<(Tracked, u64, i32)>,
}

impl Processes {
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.living.keys().copied()
    }

    pub fn is_living(&self, pid: u32) -> bool {
        self.living.contains_key(&pid)
    }

    pub fn caller(&self, pid: u32) -> Option<&Caller> {
        let ended = || {
            self.ended
                .iter()
                .rev()
                .map(|it| &it.0)
                .find(|it| it.caller.pid == pid)
        };
        Some(&self.living.get(&pid).or_else(ended)?.caller)
    }

    /// Forgets a process whose end was not recorded, and gives what was held of it.
    pub fn forget(&mut self, pid: u32) -> Vec<Record> {
        self.living
            .remove(&pid)
            .map(|mut it| it.flush(u64::MAX))
            .unwrap_or_default()
    }

    fn track(&mut self, caller: &Caller) -> &mut Tracked {
        self.living.entry(caller.pid).or_insert_with(|| Tracked {
            caller: caller.clone(),
            ..Tracked::default()
        })
    }

    pub fn open(&mut self, caller: &Caller, time_ns: u64) {
        let process = self.track(caller);
        process.turn();
        let Some(device) = caller.device.clone() else {
            return;
        };
        if !process.devices.contains_key(&device) {
            process
                .unsaid
                .get_or_insert((time_ns, Vec::new()))
                .1
                .push(device.clone());
        }
        process.devices.entry(device).or_default().0 += 1;
    }

    pub fn close(&mut self, pid: u32, device: &str, time_ns: u64) {
        let Some(process) = self.living.get_mut(&pid) else {
            return;
        };
        if let Some(held) = process.devices.get_mut(device) {
            *held = (held.0.saturating_sub(1), time_ns);
        }
        process.turn();
    }

    /// Takes one of the successful calls that follow a thread's failure.
    pub fn succeed(&mut self, pid: u32, tid: u32, verb: &str) {
        let kinds = self
            .living
            .get_mut(&pid)
            .into_iter()
            .flat_map(|it| &mut it.kinds);
        for kind in kinds {
            if let Some(call) = kind.call.as_mut().filter(|call| call.tid == tid) {
                call.succeed(verb);
                kind.suspect.went_on = Some(call.progress > Progress::Nothing);
            }
        }
    }

    pub fn fail(&mut self, incident: &Incident, is_expected: bool) {
        let gravity =
            Gravity::of_call(&incident.verb, incident.errno, &incident.cause).min(match () {
                () if incident.benign => Gravity::Probe,
                () if is_expected => Gravity::Usual,
                () => Gravity::Grave,
            });
        let process = self.track(&incident.caller);
        let mut calls = process
            .kinds
            .iter()
            .filter(|it| it.suspect.gravity >= Gravity::Plain)
            .flat_map(|it| &it.call);
        if calls.any(|earlier| earlier.explains(incident)) {
            return;
        }
        process.add(Kind {
            what: format!("{} {}", incident.verb, incident.errno),
            cause: incident.cause.to_string(),
            call: Some(Aftermath::new(incident.verb.clone(), incident.caller.tid)),
            device: incident.caller.device.clone(),
            suspect: suspect(gravity, incident.first_ns, Some(false)),
        });
    }

    /// The living processes that have a device open.
    pub fn users(&self, device: &str) -> Vec<u32> {
        let holds = |it: &&Tracked| it.devices.get(device).is_some_and(|held| held.0 > 0);
        let mut pids = Vec::from_iter(self.living.values().filter(holds).map(|it| it.caller.pid));
        pids.sort();
        pids
    }

    /// Among those that have closed a device or ended since `since_ns`, the only process to have
    /// failed, or else the only one at all. `has_rival` rules the second out.
    pub fn only_one_gone(&self, device: &str, since_ns: u64, has_rival: bool) -> Option<&Caller> {
        let has_closed = |it: &&Tracked| {
            it.devices
                .get(device)
                .is_some_and(|held| held.1 >= since_ns)
        };
        let closed = self
            .living
            .values()
            .filter(has_closed)
            .map(|it| (it, false));
        let ended = self
            .ended
            .iter()
            .filter(|it| it.1 >= since_ns && it.0.devices.contains_key(device));
        let has_failed = |status| {
            let (exit_code, signal) = decode(status);
            Ending::of(exit_code, signal) == Ending::Failed
        };
        let mut all = Vec::from_iter(closed.chain(ended.map(|it| (&it.0, has_failed(it.2)))));
        if has_rival || all.iter().any(|it| it.1) {
            all.retain(|it| it.1);
        }
        all.first()
            .filter(|_| all.len() == 1)
            .map(|it| &it.0.caller)
    }

    fn find(&mut self, pid: u32) -> Option<&mut Tracked> {
        let mut ended = self.ended.iter_mut().rev().map(|it| &mut it.0);
        (self.living.get_mut(&pid)).or_else(|| ended.find(|it| it.caller.pid == pid))
    }

    /// Keeps a benign incident for a later record, and gives any other back.
    pub fn hold(&mut self, incident: Incident) -> Option<Incident> {
        match self.find(incident.caller.pid) {
            Some(process) if incident.benign => {
                process.probes.add(incident);
                return None;
            }
            Some(process) => process.probes.others += 1,
            None => {}
        }
        Some(incident)
    }

    /// Gives an event to its process or, if it is of the whole device, to `users`.
    pub fn feel(&mut self, event: &Event, users: &[u32], is_expected: bool) {
        if event.name() == "PORT_ACTIVE" {
            let kinds = self.living.values_mut().flat_map(|it| &mut it.kinds);
            for kind in kinds.filter(|it| it.suspect.is_of_device && it.device == event.device) {
                if kind.suspect.went_on != Some(true) {
                    (kind.suspect.went_on, kind.suspect.last) =
                        (Some(true), microseconds(event.first_ns));
                }
            }
        }
        let gravity = Gravity::of_event(event.name(), &event.cause);
        let gravity = gravity.min(if is_expected {
            Gravity::Usual
        } else {
            Gravity::Grave
        });
        // A process can end of a lost link before the kernel passes the event on.
        let has_used = |it: &&Tracked| {
            event.is_of_device()
                && event
                    .device
                    .iter()
                    .any(|name| it.devices.contains_key(name))
        };
        let gone = Vec::from_iter(
            self.ended
                .iter()
                .map(|it| &it.0)
                .filter(has_used)
                .map(|it| it.caller.pid),
        );
        for &pid in event
            .pid
            .iter()
            .chain(users)
            .chain(&gone)
            .filter(|_| !event.benign)
        {
            self.find(pid).into_iter().for_each(|process| {
                process.add(Kind {
                    what: event.name().into(),
                    cause: event.cause.to_string(),
                    call: None,
                    device: event.device.clone(),
                    suspect: Suspect {
                        is_of_device: event.pid.is_none(),
                        ..suspect(gravity, event.first_ns, None)
                    },
                })
            });
        }
    }

    pub fn end(&mut self, pid: u32, time_ns: u64, status: i32) {
        self.ended
            .extend(self.living.remove(&pid).map(|it| (it, time_ns, status)));
    }

    /// Gives the records that are due. `u64::MAX` gives all.
    pub fn flush(&mut self, now_ns: u64) -> Vec<Record> {
        let count = self
            .ended
            .partition_point(|it| it.1.saturating_add(LINGER_NS) <= now_ns);
        let mut due = Vec::new();
        for (mut process, time_ns, status) in self.ended.drain(..count) {
            due.extend(process.flush(u64::MAX));
            due.push(Record::Process(process.ended(time_ns, status).into()));
        }
        due.extend(self.living.values_mut().flat_map(|it| it.flush(now_ns)));
        due
    }
}
