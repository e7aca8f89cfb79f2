//! One host's part of `rdmalab run`.

use std::{collections::VecDeque, mem, sync::Arc};

use rdmalab_kernel::Progress;
use rdmalab_lab::{Journal, Next, Restart, Runner, Step, Strategy};
use rdmalab_protocol::{
    Environment, Folder, Machine, Result, Site, Trial, cannot_run,
    job::{Equip, Injection, Run},
};

use super::{Scorer, plan::Plan, rendezvous::Rendezvous};
use crate::{Setting, result::Report, scenario::Scenario};

/// The scenarios of one run on one host.
pub struct HostRun {
    setting: Setting,
    runner: Runner,
    environment: Environment,
    plan: Plan,
    rendezvous: Option<Rendezvous>,
}

impl HostRun {
    pub fn prepare(
        setting: Setting,
        machine: Machine,
        scenarios: &[Scenario],
        only: &[Site],
    ) -> Result<Self> {
        let mut runner = setting.runner(machine);
        let mut environment = runner.target()?.environment().clone();
        let plan = Plan::new(&mut runner, scenarios, only, setting.seed)?;
        let offered = plan
            .injector
            .iter()
            .flat_map(|injector| &injector.mechanisms);
        environment.hardware.mechanism = offered.copied().next();
        Ok(Self {
            environment,
            plan,
            setting,
            runner,
            rendezvous: None,
        })
    }

    pub fn meet(&mut self, peer: &mut Self) -> Result<()> {
        let ours = self.runner.target()?.facts().ipv4;
        let theirs = peer.runner.target()?.facts().ipv4;
        if ours == theirs || ours.is_unspecified() || theirs.is_unspecified() {
            return cannot_run!(
                "two hosts' devices need an IPv4 address each, and these have {ours} and {theirs}; \
                 --create-device=INTERFACE puts a software device on a real network"
            );
        }
        self.runner.introduce(theirs);
        peer.runner.introduce(ours);
        [self.rendezvous, peer.rendezvous] = Rendezvous::halves().map(Some);
        Ok(())
    }

    /// Gives what was scored even if the run was cut short, with the error that cut it.
    pub fn run(mut self, folder: &Folder) -> Result<(Report, Result<()>)> {
        let journal = Journal::open(folder, Scorer::default())?;
        let ran = self.run_trials(&journal);
        let score = mem::take(&mut *journal.observer()).finish();
        let mut report = Report::new(score.verdict(), self.environment, self.setting.seed);
        report.accuracy = Some(score);
        ran.as_ref().err().inspect(|error| report.stop(error));
        Ok((report, ran))
    }

    fn run_trials(&mut self, journal: &Arc<Journal<Scorer>>) -> Result<()> {
        let Plan {
            trials,
            injector,
            notes,
        } = mem::take(&mut self.plan);
        (notes.into_iter()).try_for_each(|note| journal.record(note))?;
        let faults: Vec<_> = trials.iter().flat_map(|t| t.faults.clone()).collect();
        let injector = injector.filter(|_| !faults.is_empty());
        self.runner.record_in(journal);
        let equipment = Equip {
            tracer: Some(self.setting.tracer.clone()),
            injection: injector.map(|injector| Arc::new(Injection { injector, faults })),
            probes: None,
        };
        let progress = Progress::counting("trials", trials.len());
        self.runner.follow(
            InOrder {
                trials: trials.into(),
                equipment,
                seed: self.setting.seed,
                rendezvous: self.rendezvous.take(),
                progress,
            },
            1,
        )?;
        self.runner.finish()
    }
}

/// The strategy of scenarios: every planned trial, in order.
struct InOrder {
    trials: VecDeque<Trial>,
    equipment: Equip,
    seed: u64,
    rendezvous: Option<Rendezvous>,
    progress: Progress,
}

impl Strategy for InOrder {
    /// Whether two hosts run the trial together.
    type Task = bool;

    fn next(&mut self, _: usize) -> Result<Next<bool>> {
        let Some(trial) = self.trials.pop_front() else {
            return Ok(Next::Done);
        };
        self.progress.advance();
        let is_paired = trial.workload.is_paired();
        let step = Step {
            run: Run::new(trial, self.seed),
            equipment: self.equipment.clone(),
            restart: Restart::Nothing,
            machine: None,
        };
        Ok(Next::Run(is_paired, step.into()))
    }

    fn prepare(&mut self, is_paired: &bool, runner: &mut Runner) -> Result<()> {
        if let Some(rendezvous) = self.rendezvous.as_ref().filter(|_| *is_paired) {
            runner.get_ready()?;
            rendezvous.await_peer();
        }
        Ok(())
    }
}
