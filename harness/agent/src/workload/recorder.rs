//! Runs one thread of a workload, and writes down what it sees.

use std::{cell::RefCell, io::Write, rc::Rc};

use rdmalab_protocol::workload::{Call, Event, Port, Problem, Quirk, Spec, Workload};
use rdmalab_verbs as verbs;
use rdmatrace_model::errno::Errno;

use super::{
    requested,
    session::{Session, Stop},
};

const DEFAULT_SIZE: usize = 64 << 10;

pub(crate) fn run_thread(workload: &Workload, spec: &Spec, port: &Port) {
    let recorder = Rc::new(RefCell::new(Recorder::new(workload)));
    let observer = recorder.clone();
    verbs::observe(move |call| observer.borrow_mut().call(call));
    let size = spec.size.map_or(DEFAULT_SIZE, |size| size.0);
    let mut session = None;
    for _ in 0..spec.iterations {
        let opened = session.take().map_or_else(|| Session::open(port, size), Ok);
        let outcome = opened.and_then(|opened| match spec.is_shaped() {
            true => requested::pass(session.insert(opened), spec),
            false => super::passes::pass(workload.name, session.insert(opened)),
        });
        let mut recorder = recorder.borrow_mut();
        match outcome {
            Ok(()) => {}
            Err(Stop::Verbs(lack @ verbs::Error::Unsupported(_))) => {
                let why = lack.to_string();
                recorder.push(&Event::Skipped { why });
                break;
            }
            Err(stop) => recorder.stopped(&stop),
        }
        recorder.flush();
    }
    drop(session);
    let mut recorder = recorder.borrow_mut();
    recorder.end_repeat();
    recorder.flush();
}

/// The tracer earns room for its records only when the agent hears of the failures.
const LONGEST_REPEAT: u64 = 10_000;

struct Recorder {
    pid: u32,
    tid: u32,
    unsent: Vec<u8>,
    counts_repeats: bool,
    repeat: Option<(Call, u64)>,
}

impl Recorder {
    fn new(workload: &Workload) -> Self {
        Self {
            pid: std::process::id(),
            tid: nix::unistd::gettid().as_raw() as u32,
            unsent: Vec::new(),
            counts_repeats: workload.quirk == Some(Quirk::Storm),
            repeat: None,
        }
    }

    fn call(&mut self, seen: verbs::Call) {
        let errno = match seen.failure {
            None => None,
            Some(verbs::Error::Verb { errno, .. }) => Some(Errno(errno)),
            Some(other) => return self.problem(Problem::BadStatus, &other),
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
        };
        if errno.is_some() && self.counts_repeats {
            self.repeat = Some((call, 1));
            return;
        }
        self.push(&Event::Call(call));
        // What follows a failure is the likeliest thing to crash.
        if errno.is_some() {
            self.flush();
        }
    }

    fn end_repeat(&mut self) {
        if let Some((call, count)) = self.repeat.take() {
            self.push(&Event::Repeated { call, count });
        }
    }

    fn stopped(&mut self, stop: &Stop) {
        use verbs::Error::*;
        let kind = match stop {
            // These were recorded as they happened.
            Stop::Verbs(Verb { .. } | BadStatus { .. }) => return,
            Stop::Verbs(Completion { .. } | Event { .. }) => Problem::Completion,
            Stop::Verbs(Timeout(_)) => Problem::Timeout,
            Stop::Verbs(Host { .. } | Unsupported(_) | Destroyed) => Problem::Host,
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
        self.push(&Event::Problem {
            pid: self.pid,
            kind,
            detail: detail.to_string(),
        });
    }

    fn push(&mut self, event: &Event) {
        serde_json::to_writer(&mut self.unsent, event).expect("an event is plain data");
        self.unsent.push(b'\n');
    }

    fn flush(&mut self) {
        if !self.unsent.is_empty() && std::io::stdout().write_all(&self.unsent).is_err() {
            // The agent is gone, and nobody else would stop this process.
            std::process::exit(1);
        }
        self.unsent.clear();
    }
}
