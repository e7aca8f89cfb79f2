//! The strategy that replays findings: each case once, on a fresh target.

use std::path::Path;

use rdmalab_lab::{Next, Observed, Runner, Strategy};
use rdmalab_protocol::{
    Folder, Result,
    sweep::{Case, Plan},
};

use super::{
    debugger,
    entry::{Entry, Role},
    journal::Journal,
    sweeper::Sweeper,
    symptom::Outcome,
};
use crate::scenario::finding::Replay;

/// The replay of some findings, which is recorded as a sweep of just their cases.
pub struct Replaying<'a> {
    pub sweeper: &'a Sweeper,
    pub replays: &'a [Replay],
    pub journal: &'a rdmalab_lab::Journal<Journal>,
    /// The socket on which gdb is to stop the guest at the fault, and the folder for its script.
    pub gdb: Option<(&'a Path, &'a Folder)>,
    /// It is told what each case came to.
    pub say: fn(&Case, &Outcome),
}

impl Replaying<'_> {
    /// Runs every case.
    pub fn run(self, runner: &mut Runner) -> Result<()> {
        let cases = self
            .replays
            .iter()
            .map(|replay| replay.planned.clone())
            .collect();
        self.journal
            .record(Entry::Started(Box::new(self.sweeper.start.clone())))?;
        self.journal.record(Entry::Planned(Plan {
            cases,
            ..Plan::default()
        }))?;
        runner.follow(self, 1)
    }
}

impl<'a> Strategy for Replaying<'a> {
    type Task = (&'a Replay, Role);

    fn next(&mut self, _: usize) -> Result<Next<Self::Task>> {
        let Some(replay) = self.replays.split_off_first() else {
            return Ok(Next::Done);
        };
        let (role, step) = self.sweeper.replay(replay)?;
        Ok(Next::Run((replay, role), step.into()))
    }

    fn prepare(&mut self, (replay, _): &Self::Task, runner: &mut Runner) -> Result<()> {
        self.gdb.map_or(Ok(()), |(socket, folder)| {
            debugger::attach(socket, self.sweeper, runner, &replay.planned, folder)
        })
    }

    fn observe(&mut self, (replay, role): Self::Task, mut observed: Observed) -> Result<bool> {
        // gdb's warm-up is no other case.
        observed.alone = true;
        let (ran, is_safe) = self.sweeper.keep(replay.planned.clone(), role, observed);
        let outcome = ran.outcome(&self.sweeper.start.environment);
        (self.say)(&ran.planned.case, &outcome);
        self.journal.record(Entry::Ran(ran.into()))?;
        Ok(is_safe)
    }
}
