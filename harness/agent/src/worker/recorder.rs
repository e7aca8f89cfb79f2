//! Writes down what one thread of a workload sees.

use std::time::Duration;

use nix::time::ClockId;
use rdmalab_protocol::workload::{Call, Event, Problem};
use rdmalab_verbs as verbs;
use rdmatrace_model::errno::Errno;

use super::message::{Reply, send_lines};
use crate::workloads::session::Stop;

/// The tracer earns room for its records only when the agent hears of the failures.
const LONGEST_REPEAT: u64 = 10_000;

pub(super) struct Recorder {
    pid: u32,
    tid: u32,
    unsent: Vec<u8>,
    counts_repeats: bool,
    repeat: Option<(Call, u64)>,
    /// The thread's CPU time at the end of the last call, if costs are measured.
    cpu_ns: Option<u64>,
}

impl Recorder {
    pub(super) fn new(counts_repeats: bool, times_cpu: bool) -> Self {
        Self {
            pid: std::process::id(),
            tid: nix::unistd::gettid().as_raw() as u32,
            unsent: Vec::new(),
            counts_repeats,
            cpu_ns: times_cpu.then(cpu_ns),
            repeat: None,
        }
    }

    pub(super) fn call(&mut self, seen: verbs::Call) {
        self.note(seen);
        self.cpu_ns = self.cpu_ns.map(|_| cpu_ns());
    }

    fn note(&mut self, seen: verbs::Call) {
        let cost = self
            .cpu_ns
            .map(|before| (seen.end_ns - seen.start_ns).min(cpu_ns() - before));
        let errno = match &seen.failure {
            None => None,
            Some(verbs::Error::Verb { errno, .. }) => Some(Errno(*errno)),
            Some(other) => {
                self.problem(Problem::BadStatus, other);
                None
            }
        };
        if let Some((first, count)) = &mut self.repeat
            && first.verb == seen.verb
            && first.errno == errno
        {
            (first.end_ns, *count) = (seen.end_ns, *count + 1);
            if *count == LONGEST_REPEAT {
                self.end_repeat();
                self.flush();
            }
            return;
        }
        self.end_repeat();
        let call = Call {
            pid: self.pid,
            tid: self.tid,
            verb: seen.verb.into(),
            errno,
            start_ns: seen.start_ns,
            end_ns: seen.end_ns,
            bad_status: errno.is_none() && seen.failure.is_some(),
            cost,
        };
        if errno.is_some() && self.counts_repeats {
            self.repeat = Some((call, 1));
            return;
        }
        self.push(Event::Call(call));
        // What follows a failure is the likeliest thing to crash.
        if errno.is_some() {
            self.flush();
        }
    }

    fn end_repeat(&mut self) {
        if let Some((call, count)) = self.repeat.take() {
            self.push(Event::Repeated { call, count });
        }
    }

    pub(super) fn stopped(&mut self, stop: &Stop) {
        use verbs::Error::{BadStatus, Completion, Destroyed, Host, Timeout, Unsupported, Verb};
        let kind = match stop {
            // These were recorded as they happened.
            Stop::Verbs(Verb { .. } | BadStatus { .. }) => return,
            Stop::Verbs(Completion { .. } | verbs::Error::Event { .. }) => Problem::Completion,
            Stop::Verbs(Timeout(_)) => Problem::Timeout,
            Stop::Verbs(Unsupported(_)) => {
                return self.push(Event::Skipped {
                    why: stop.to_string(),
                });
            }
            Stop::Verbs(Host { .. } | Destroyed) => Problem::Host,
            Stop::Corruption(_) => Problem::Corruption,
            Stop::Reported(names) => {
                return names
                    .iter()
                    .for_each(|name| self.problem(Problem::Reported, name));
            }
        };
        self.problem(kind, stop);
    }

    fn problem(&mut self, kind: Problem, detail: &dyn std::fmt::Display) {
        self.push(Event::Problem {
            pid: self.pid,
            kind,
            detail: detail.to_string(),
        });
    }

    fn push(&mut self, event: Event) {
        Reply::Event(event).write_to(&mut self.unsent);
    }

    pub(super) fn flush(&mut self) {
        if !self.unsent.is_empty() {
            send_lines(&self.unsent);
            self.unsent.clear();
        }
    }

    /// Sends all that is left.
    pub(super) fn finish(&mut self) {
        self.end_repeat();
        self.flush();
    }
}

fn cpu_ns() -> u64 {
    let now = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    now.map_or(0, |now| Duration::from(now).as_nanos() as u64)
}
