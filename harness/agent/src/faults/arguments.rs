//! Gives a verb's requests a wrong value, in any program.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
};

use rdmalab_protocol::{Context, Fault, Firing, Mechanism, Result, TriggerCount};
use rdmalab_verbs::tamper::{Held, Method, Supervisor};
use rdmatrace_model::verb::{is_part_of, of_command, of_method};

use super::injector::Injector;
use crate::{agent::Agent, clock::monotonic_ns};

#[derive(Default)]
pub(super) struct Arguments(Arc<Mutex<State>>);

/// Shared with the thread that looks at each request.
#[derive(Default)]
struct State {
    /// Each fault's verb, trigger and hits.
    faults: Vec<(String, TriggerCount, u64)>,
    is_armed: bool,
    firings: Vec<Firing>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Arguments {
    /// Runs `start`, so that the armed faults reach the processes that it starts.
    pub(super) fn launch<T: Send>(&self, start: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        if !lock(&self.0).is_armed {
            return start();
        }
        // The filter stays on the thread that sets it, so that thread must not be the agent's own.
        let supervised = || {
            let supervisor = Supervisor::of_children();
            let supervisor =
                supervisor.or_cannot_run("cannot intercept system calls with seccomp")?;
            start().map(|started| (supervisor, started))
        };
        let outcome = thread::scope(|scope| scope.spawn(supervised).join());
        let (supervisor, started) = outcome.expect("starting does not panic")?;
        let state = self.0.clone();
        thread::spawn(move || supervisor.serve(|request| lock(&state).look_at(request)));
        Ok(started)
    }
}

impl State {
    fn look_at(&mut self, request: &Held) {
        let verb = match request.method {
            Method::Command(number) => of_command(number),
            Method::Of(object, method) => of_method(object, method),
        };
        for (index, (wanted, trigger, hits)) in self.faults.iter_mut().enumerate() {
            if !self.is_armed || !verb.is_some_and(|verb| is_part_of(verb, wanted)) {
                continue;
            }
            *hits += 1;
            if request.alter(|choices| trigger.draw((0, 0), choices).copied()) {
                return self.firings.push(Firing {
                    tid: request.tid,
                    ..Firing::new(index, monotonic_ns())
                });
            }
        }
    }
}

impl Injector for Arguments {
    fn arm(&mut self, _: &Agent, faults: &[Fault], seed: u64) -> Result<()> {
        let count = |(index, fault): (u64, &Fault)| {
            let trigger = fault.counter(seed.wrapping_add(index));
            (fault.site.function.clone(), trigger, 0)
        };
        let faults = Vec::from_iter((0..).zip(faults).map(count));
        // A process that outlived its trial keeps the old state, which is disarmed.
        self.0 = Arc::new(Mutex::new(State {
            is_armed: !faults.is_empty(),
            faults,
            firings: Vec::new(),
        }));
        Ok(())
    }

    fn disarm(&mut self) {
        lock(&self.0).is_armed = false;
    }

    fn firings(&mut self) -> Vec<Firing> {
        mem::take(&mut lock(&self.0).firings)
    }

    fn counts(&mut self) -> Result<Vec<(u64, Mechanism)>> {
        Ok(lock(&self.0)
            .faults
            .iter()
            .map(|&(.., hits)| (hits, Mechanism::Agent))
            .collect())
    }
}
