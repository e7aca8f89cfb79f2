//! Passes on what the workload, the injectors and the tracer say, and waits for the tracer's last records.

use std::{thread, time::Duration};

use rdmalab_protocol::{Error, Line, Observation, Probes, Trial, workload::Event};
use rdmatrace_model::record::{MismatchKind, ProcessState, Record};

use super::execution::{Halt, Step};
use crate::{agent::Emit, clock::monotonic_ns, instruments::Instruments, model::model};

const COUNTER_PERIOD: Duration = Duration::from_millis(1200);
pub(super) const POLL: Duration = Duration::from_millis(20);
/// How long a trial waits for records. Later ones still count, unless the next trial crashes.
const SETTLE_NS: u64 = 500_000_000;
/// A tracer may hold back all the records of a process that ends at once.
const OPENING_SETTLE_NS: u64 = 3_000_000_000;
/// A tracer may look for mismatches only now and then, and hold a process's end back for late errors.
const LONG_SETTLE_NS: u64 = 5_000_000_000;
/// A tracer may hold a record back to fold it.
const AUDIT_SETTLE: Duration = Duration::from_millis(100);

pub(super) struct Relay<'a> {
    emit: Emit<'a, Observation>,
    /// Nothing is passed on while an audit warms up.
    pub is_muted: bool,
    /// Firings are only counted, since a program may run for days.
    only_counts: bool,
    /// An audit keeps only the callers that are in the RDMA modules.
    is_audit: bool,
    /// How often each fault has fired.
    pub fired: Vec<u64>,
    /// Failed calls, less those that the tracer has counted. It only decides when to stop waiting.
    unreported: i128,
    mismatches: Vec<MismatchKind>,
    /// The processes whose start the tracer has recorded, and not yet their end.
    running: Vec<u32>,
    /// The tracer has recorded that a signal ended a process.
    has_seen_kill: bool,
    /// The device lacks something that the workload needs.
    pub was_skipped: bool,
}

impl<'a> Relay<'a> {
    pub(super) fn new(emit: Emit<'a, Observation>, trial: &Trial, only_counts: bool) -> Self {
        Self {
            emit,
            is_muted: false,
            only_counts,
            is_audit: trial.probes != Probes::Usual,
            fired: vec![0; trial.faults.len()],
            // Nobody knows how many of a program's calls fail, so the wait for records is a full one.
            unreported: if trial.workload.is_program() {
                i64::MAX.into()
            } else {
                0
            },
            mismatches: Vec::new(),
            running: Vec::new(),
            has_seen_kill: false,
            was_skipped: false,
        }
    }

    /// Waits for the records that the tracer still owes.
    pub(super) fn settle(&mut self, instruments: &mut Instruments, trial: &Trial) -> Step {
        let Some(tracer) = &mut instruments.tracer else {
            return Ok(());
        };
        if self.is_audit {
            thread::sleep(AUDIT_SETTLE);
            if !tracer.is_running() {
                return Err(
                    Error::CannotRun("the tracer ended in the middle of the sweep".into()).into(),
                );
            }
            // The workload's recovery may have had a few failures too.
            tracer.quota().allow(4);
            return self.poll(instruments);
        }
        // A tracer can only poll for a model's completion errors, and one poll must not span two trials.
        if model().is_some() && trial.expects.iter().any(|expect| expect.report.is_some()) {
            thread::sleep(COUNTER_PERIOD);
        }
        let awaited: Vec<_> = trial.expects.iter().filter_map(|e| e.mismatch).collect();
        let was_killed = trial
            .faults
            .iter()
            .zip(&self.fired)
            .any(|(fault, &fired)| fault.kind().kills() && fired > 0);
        let (began_ns, is_client) = (monotonic_ns(), trial.workload.client.is_some());
        let patience_ns = |relay: &Self| {
            let lacks_mismatch = awaited.iter().any(|kind| !relay.mismatches.contains(kind));
            match (is_client, relay.unreported > 0 || lacks_mismatch) {
                _ if was_killed && !(relay.has_seen_kill && relay.running.is_empty()) => {
                    LONG_SETTLE_NS
                }
                (true, _) if relay.running.is_empty() => OPENING_SETTLE_NS,
                (false, false) => 0,
                (false, true) if awaited.is_empty() => SETTLE_NS,
                _ => LONG_SETTLE_NS,
            }
        };
        self.poll(instruments)?;
        while monotonic_ns() < began_ns + patience_ns(self) {
            thread::sleep(POLL);
            self.poll(instruments)?;
        }
        Ok(())
    }

    /// Passes on the firings and the tracer's lines since the last call.
    pub(super) fn poll(&mut self, instruments: &mut Instruments) -> Step {
        for mut firing in instruments.faults.firings() {
            if let Some(memory) = instruments.faults.memory.as_ref().filter(|_| self.is_audit) {
                firing.callers.retain(|name| memory.has_function(name));
            }
            self.pass_on(instruments, Observation::Fired(firing));
        }
        let Some(tracer) = &instruments.tracer else {
            return Ok(());
        };
        tracer.quota().check().map_err(Halt::Tracer)?;
        for Line { at_ns, text } in tracer.drain() {
            self.pass_on(instruments, Observation::Line { at_ns, text });
        }
        Ok(())
    }

    pub(super) fn pass_on(&mut self, instruments: &Instruments, observation: Observation) {
        // Each failure lets the tracer print a little more.
        let allow = |failures: u64| {
            instruments.tracer.iter().for_each(|tracer| {
                tracer
                    .quota()
                    .allow(failures.try_into().unwrap_or(u32::MAX))
            })
        };
        match &observation {
            Observation::Workload(Event::Call(call)) if call.errno.is_some() => {
                self.unreported += 1;
                allow(1);
            }
            Observation::Workload(Event::Repeated { call, count }) if call.errno.is_some() => {
                self.unreported += i128::from(*count);
                allow(*count);
            }
            Observation::Workload(Event::Skipped { .. }) => self.was_skipped = true,
            Observation::Fired(firing) => {
                self.fired[firing.fault] += 1;
                allow(1);
                if self.only_counts {
                    return;
                }
            }
            Observation::Line { text, .. } => match serde_json::from_str(text) {
                Ok(Record::Incident(incident)) if !incident.benign => {
                    self.unreported -= i128::from(incident.count)
                }
                Ok(Record::Mismatch(mismatch)) => self.mismatches.push(mismatch.kind),
                Ok(Record::Process(process)) => {
                    self.has_seen_kill |= process.signal.is_some();
                    self.running.retain(|&pid| pid != process.pid);
                    self.running
                        .extend((process.state == ProcessState::Opened).then_some(process.pid));
                }
                _ => {}
            },
            _ => {}
        }
        if !self.is_muted {
            (self.emit)(observation);
        }
    }
}
