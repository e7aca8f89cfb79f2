//! What comes of the failures: for each process, and for the host.

use std::{io, path::Path};

use rdmalab_bpf::trace::{
    Exits,
    records::{self, call},
};
use rdmatrace_fleet::Expected;
use rdmatrace_model::{
    cause::Cause,
    record::{Caller, Event, Incident, Record, Stuck},
};
use rdmatrace_nldev as nldev;
use rdmatrace_nldev::restrack;
use rustc_hash::FxHashSet;

use crate::{
    event::explain,
    health::{Fault, Health},
    host::{self, cgroup, files, gid, netns},
    process::{
        Processes,
        stuck::{Waiting, Watcher},
    },
    verb,
};

pub(crate) struct Outcomes {
    pub processes: Processes,
    health: Health,
    expected: Expected,
    watcher: Watcher,
    /// The threads that a record has called stuck, each with the time since when.
    said_stuck: Vec<(u32, u64)>,
    /// The processes that were not in /proc at the last look.
    vanished: Vec<u32>,
}

/// Whether a call resets a QP or puts it in the error state, as a program does before it destroys one.
fn stops_qp(call: &call) -> bool {
    const HAS_STATE: u32 = 1;
    const RESET: u8 = 0;
    const ERROR: u8 = 6;
    verb::of(&call.command) == Some("modify_qp")
        && call.request.attr_mask & HAS_STATE != 0
        && matches!(call.request.qp_state, RESET | ERROR)
}

impl Outcomes {
    pub fn new(expected: Expected) -> io::Result<Self> {
        let mut health = Health::default();
        health.survey();
        Ok(Self {
            processes: Processes::default(),
            health,
            expected,
            watcher: Watcher::start()?,
            said_stuck: Vec::new(),
            vanished: Vec::new(),
        })
    }

    /// Follows the processes that already hold a protection domain, if they are wanted. Gives their ids.
    pub fn adopt_running(
        &mut self,
        exits: &Exits,
        is_wanted: impl Fn(&Caller) -> bool,
    ) -> Vec<u32> {
        for device in files::names("/sys/class/infiniband") {
            let owners = nldev::device_index(&device)
                .and_then(restrack::owners)
                .unwrap_or_default();
            for pid in FxHashSet::from_iter(owners.into_iter().filter_map(host::job::process_of)) {
                let caller = Caller {
                    pid,
                    comm: files::text(format!("/proc/{pid}/comm"))
                        .unwrap_or_default()
                        .into(),
                    cgroup: cgroup::of_process(pid).map(Into::into),
                    device: Some(device.as_str().into()),
                    ..Caller::default()
                };
                if is_wanted(&caller)
                    && !self.processes.users(&device).contains(&pid)
                    && exits.follow(pid).is_ok()
                {
                    self.processes.open(&caller, host::now_ns());
                }
            }
        }
        self.processes.pids().collect()
    }

    fn is_expected(&self, what: &str, cause: &str) -> bool {
        !self.expected.is_empty() && self.expected.contains(&(what.into(), cause.into()))
    }

    /// Takes any reported call. An incident that good jobs had too is marked as benign.
    pub fn call(
        &mut self,
        call: &call,
        incident: Option<&mut Incident>,
        caller: impl FnOnce() -> Caller,
    ) {
        match (incident, call.command.route.into()) {
            (Some(incident), _) => {
                let is_expected = self.is_expected(
                    &format!("{} {}", incident.verb, incident.errno),
                    &incident.cause,
                );
                self.processes.fail(incident, is_expected);
                self.health.incident(incident);
                incident.benign |= is_expected;
            }
            (None, _) if call.result != 0 => {}
            (None, records::ROUTE_OPEN) => self.processes.open(&caller(), call.time_ns),
            (None, records::ROUTE_CLOSE) => {
                self.processes
                    .close(call.pid, &crate::incident::text(&call.device), call.time_ns)
            }
            (None, _) if stops_qp(call) => {}
            (None, _) => self.processes.succeed(
                call.pid,
                call.tid,
                verb::of(&call.command).unwrap_or_default(),
            ),
        }
    }

    /// Takes an event, and adds what the tracer knows of who felt it.
    pub fn event(&mut self, event: &mut Event) {
        let device = event.device.clone().unwrap_or_default();
        // A driver removes a device that has crashed, and may do so before it reports the fault.
        if Cause::named(&event.cause) == Some(Cause::DeviceRemoved)
            && self.health.has_crashed(&device, event.first_ns)
        {
            explain(event, Some(Cause::DeviceFault));
        }
        let has_no_qp = event
            .evidence
            .get("qps_in_error")
            .is_some_and(|count| count == 0);
        // The QPs of a process go with it, and only the port's counters keep their errors.
        let has_rival = event.evidence.contains_key("unlisted_qps");
        if has_no_qp
            && let Some(gone) = self
                .processes
                .only_one_gone(&device, event.first_ns, has_rival)
        {
            (event.pid, event.comm, event.cgroup) =
                (Some(gone.pid), Some(gone.comm.clone()), gone.cgroup.clone());
        }
        let (falls, mut users) = (self.health.event(event), Vec::new());
        if event.is_of_device() {
            users = self.processes.users(&device);
            event.evidence.insert("pids".into(), users.clone().into());
        }
        if let Some(port) = event.port.filter(|_| event.name() == "PORT_ERR") {
            // Other hosts know this one only by its addresses.
            let addresses = netns::of_device(&device, || gid::addresses(&device, port as u8));
            event.evidence.insert(
                "addresses".into(),
                addresses.iter().map(ToString::to_string).collect(),
            );
            event
                .evidence
                .extend(falls.map(|count| ("recent_falls".into(), count.into())));
        }
        let is_expected = self.is_expected(event.name(), &event.cause);
        self.processes.feel(event, &users, is_expected);
    }

    /// Looks at the host. Gives its faults, and the records of calls that are newly stuck and of
    /// processes that have vanished.
    pub fn survey(&mut self, has_lost_records: bool) -> (Vec<Fault>, Vec<Record>) {
        self.health.survey();
        let vanished = std::mem::take(&mut self.vanished).into_iter();
        let held = Vec::from_iter(vanished.flat_map(|pid| self.processes.forget(pid)));
        if has_lost_records {
            self.vanished = Vec::from_iter(
                self.processes
                    .pids()
                    .filter(|pid| !Path::new(&format!("/proc/{pid}")).exists()),
            );
        }
        let (stuck, now_ns) = (self.watcher.exchange(self.processes.pids()), host::now_ns());
        let mut faults = self.health.faults(now_ns);
        if stuck.iter().any(|it| !it.waits_for_memory()) {
            faults.push(Fault {
                reason: "call_stuck".into(),
                device: None,
                port: None,
            });
        }
        let said = std::mem::replace(
            &mut self.said_stuck,
            stuck.iter().map(|it| (it.tid, it.since_ns)).collect(),
        );
        let new = stuck
            .into_iter()
            .filter(|it| !said.contains(&(it.tid, it.since_ns)));
        let record = |it: Waiting| {
            let known = self.processes.caller(it.pid);
            Record::Stuck(Box::new(Stuck {
                verb: it.verb().into(),
                seconds: (now_ns - it.since_ns) / 1_000_000_000,
                time_ns: it.since_ns,
                pid: it.pid,
                tid: it.tid,
                comm: known.map(|it| it.comm.clone()).unwrap_or_default(),
                cgroup: known.map_or_else(
                    || cgroup::of_process(it.pid).map(Into::into),
                    |it| it.cgroup.clone(),
                ),
                stack: it.stack,
            }))
        };
        (faults, new.map(record).chain(held).collect())
    }
}
