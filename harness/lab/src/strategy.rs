//! Runs the trials that a strategy chooses, on one target or on several guests at once.

use std::{
    sync::{Condvar, Mutex, PoisonError},
    thread,
};

use rdmalab_protocol::{
    Machine, Observation, Probes, Result,
    job::{Equip, Run},
};

use crate::{journal::lock, runner::Runner};

/// Chooses the next trial from what has been observed.
pub trait Strategy: Send {
    /// What the strategy needs to know of a trial once it has run.
    type Task: Send;

    /// The next trial for the runner of this index.
    fn next(&mut self, runner: usize) -> Result<Next<Self::Task>>;

    /// Called just before the task's trial, with its runner equipped.
    fn prepare(&mut self, _: &Self::Task, _: &mut Runner) -> Result<()> {
        Ok(())
    }

    /// Takes what a trial showed, and says whether its target can still be trusted.
    fn observe(&mut self, _: Self::Task, _: Observed) -> Result<bool> {
        Ok(true)
    }
}

/// A strategy's answer to a runner that is free.
pub enum Next<T> {
    Run(T, Box<Step>),
    /// Nothing can be chosen until another runner's trial has ended.
    Wait,
    Done,
}

/// A trial, and what it needs of its target.
pub struct Step {
    pub run: Run,
    pub equipment: Equip,
    pub restart: Restart,
    /// The guest that it needs, if that is not the one that the runner was made for.
    pub machine: Option<Machine>,
}

/// What is started anew before a trial.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    Nothing,
    /// A real host keeps its kernel. A guest is replaced.
    Agent,
    /// A real host is reset too, if it can be.
    Kernel,
}

/// What an audit or a survey showed. A scenario's trial is too long to hold, and goes only to the journal.
pub struct Observed {
    /// No other trial had run on its target.
    pub alone: bool,
    /// A lost target can be replaced.
    pub can_reboot: bool,
    pub observations: Vec<Observation>,
}

impl Runner {
    /// Runs one step. `prepare` is called just before its trial.
    pub fn step(
        &mut self,
        step: Step,
        prepare: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Observed> {
        step.machine
            .into_iter()
            .for_each(|machine| self.set_machine(machine));
        match step.restart {
            _ if self.is_fresh() => {}
            Restart::Nothing => {}
            Restart::Agent => self.release(),
            Restart::Kernel => self.start_afresh(),
        }
        self.equip(step.equipment);
        prepare(self)?;
        let alone = self.is_fresh();
        let is_kept = step.run.trial.probes != Probes::Usual;
        let mut observations = Vec::new();
        let loss = self.trial(step.run, |seen| {
            if is_kept && !matches!(seen, Observation::Begin { .. }) {
                observations.push(seen.clone());
            }
            Ok(())
        })?;
        observations.extend(loss.as_ref().map(Observation::from));
        Ok(Observed {
            alone,
            can_reboot: self.can_reboot(),
            observations,
        })
    }

    /// Follows the strategy until it is done or a trial fails to run, on `count` targets at once.
    pub fn follow(&mut self, strategy: impl Strategy, count: usize) -> Result<()> {
        let (shared, progress) = (Mutex::new((strategy, Ok(()))), Condvar::new());
        let serve = |runner: &mut Self, index| {
            if let Err(error) = runner.serve(index, &shared, &progress) {
                let outcome = &mut lock(&shared).1;
                *outcome = outcome.clone().and(Err(error));
            }
            progress.notify_all();
            // An idle guest on the instruction clock keeps a core busy.
            if count > 1 {
                runner.release();
            }
        };
        thread::scope(|scope| {
            for index in 1..count {
                let mut sibling = self.sibling();
                scope.spawn(move || serve(&mut sibling, index));
            }
            serve(self, 0);
        });
        lock(&shared).1.clone()
    }

    fn serve<S: Strategy>(
        &mut self,
        index: usize,
        shared: &Mutex<(S, Result<()>)>,
        progress: &Condvar,
    ) -> Result<()> {
        let mut state = lock(shared);
        while state.1.is_ok() {
            match state.0.next(index)? {
                Next::Done => break,
                Next::Wait => state = progress.wait(state).unwrap_or_else(PoisonError::into_inner),
                Next::Run(task, step) => {
                    drop(state);
                    let observed =
                        self.step(*step, |runner| lock(shared).0.prepare(&task, runner))?;
                    state = lock(shared);
                    if !state.0.observe(task, observed)? {
                        self.condemn();
                    }
                    progress.notify_all();
                }
            }
        }
        Ok(())
    }
}
