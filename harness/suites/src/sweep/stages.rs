//! The stages of a sweep. Each does only what the journal still lacks.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
};

use rdmalab_lab::{Journal, Pool, Runner};
use rdmalab_protocol::{
    Error, Machine, Result,
    job::{Equip, Injection},
    sweep::{COMMAND, Case, Costs, EXIT, FaultKind, Plan, Planned, TWO_DEVICES, awaits_order},
};

use super::{
    changes::Changes,
    journal::{self, Observation, Tried},
    judge,
    planning::Planner,
    sweeper::Sweeper,
};

/// How often a workload runs with no fault, to see whether it hangs by itself.
const CONTROL_RUNS: usize = 12;

pub struct Stages<'a> {
    pub sweeper: &'a Sweeper,
    pub journal: &'a Journal<journal::Journal>,
    pub changes: Option<&'a Changes>,
    /// The workloads that have had their control runs.
    pub controlled: Mutex<BTreeSet<String>>,
}

impl Stages<'_> {
    /// `guests` is how many run at once.
    pub fn run(&self, first: Runner, guests: usize) -> Result<()> {
        let mut pool = Pool::new(first, guests);
        let exits = self.sweeper.watch_exits(&self.journal.observer().reached);
        self.journal.record(Observation::Exits(exits))?;
        if self.journal.observer().plan.is_none() {
            self.plan(&mut pool)?;
        }
        let so_far = self.journal.observer().clone();
        let injection = self
            .sweeper
            .injection(so_far.cases().map(|(planned, _)| planned));
        let untried = so_far.cases().filter(|(_, tried)| tried.is_none());
        let (mut real, skips): (Vec<_>, Vec<_>) =
            (untried.map(|(planned, _)| planned)).partition(|planned| planned.case.is_real());
        // A driver that needs memory to destroy things needs a new guest after most of these.
        real.sort_by_key(|planned| planned.case.fault == FaultKind::Allocations);
        let settle = |runner: &mut Runner, planned: &Planned| {
            self.settle(runner, planned, &injection).map(drop)
        };
        pool.share("real faults", &real, |runner, planned| {
            settle(runner, planned)
        })?;

        let tasks = Vec::from_iter([None].into_iter().chain(skips.into_iter().map(Some)));
        pool.releases_idle = true;
        pool.share("functions", &tasks, |runner, task| match task {
            Some(planned) => settle(runner, planned),
            None => self.trace(runner, &injection),
        })?;
        match so_far.costs {
            Some(_) => Ok(()),
            None if self.changes.is_some() || !so_far.start.identity.command.is_empty() => {
                self.journal.record(Observation::Costs(Default::default()))
            }
            None => self.measure(pool.first(), &so_far),
        }
    }

    /// Runs each workload with no fault, and surveys those that work.
    fn plan(&self, pool: &mut Pool) -> Result<()> {
        let (sweeper, scope) = (self.sweeper, self.journal.observer().start.identity.clone());
        let controls = scope.workloads.iter().map(|name| {
            Case {
                command: scope.command.clone(),
                ..Case::control(name)
            }
            .into()
        });
        let mut plan = Plan {
            cases: controls.collect(),
            ..Plan::default()
        };
        let surveyed = pool.share("surveying", &plan.cases, |runner, control| {
            let outcome = self.settle(runner, control, &None)?.outcome;
            let reach = (outcome.works()).then(|| sweeper.survey(runner, &control.case));
            Ok((reach.transpose()?, outcome.lacks))
        })?;
        let mut surveys = Vec::new();
        for (name, surveyed) in scope.workloads.iter().zip(surveyed) {
            match surveyed {
                (Some(reach), _) => surveys.push((name.clone(), reach)),
                (_, Some(lack)) => plan.inapplicable.push(format!("{name}: {lack}")),
                _ => (plan.skipped).push(format!("every fault in {name}, which fails without one")),
            }
        }
        for fault in [FaultKind::Allocation, FaultKind::Function] {
            let why = sweeper.refusal(fault);
            (plan.skipped).extend(why.map(|why| format!("every {fault} fault: {why}")));
        }
        for fault in FaultKind::UNDER_TRAFFIC {
            let why = sweeper.refusal(fault);
            (plan.inapplicable).extend(why.map(|why| format!("{fault}: {why}")));
        }
        let planner = Planner {
            errnos: (sweeper.abilities.functions.as_ref().ok()).map(|(_, errnos)| errnos),
            core: scope.core,
            focus: (scope.sites.iter().chain(scope.changed.iter().flatten()))
                .map(String::as_str)
                .collect(),
        };
        planner.extend(&mut plan, &surveys);
        let is_own = scope.workloads == [COMMAND];
        for (fault, lack) in [
            (
                FaultKind::Copy,
                "this kernel has no copy that can be made to fail",
            ),
            (FaultKind::Argument, "this kernel has no seccomp filters"),
        ] {
            let is_absent = !plan.cases.iter().any(|planned| planned.case.fault == fault);
            let is_due = !surveys.is_empty()
                && scope.workloads != [EXIT]
                && !(is_own && fault == FaultKind::Argument);
            plan.inapplicable
                .extend((is_absent && is_due).then(|| format!("{fault}: {lack}")));
        }
        plan.cases.retain(|Planned { case, chain, .. }| {
            let is_wanted = scope.sites.is_empty() || chain.iter().any(|f| scope.sites.contains(f));
            (is_wanted || case.fault == FaultKind::None) && sweeper.refusal(case.fault).is_none()
        });
        plan.cases
            .iter_mut()
            .for_each(|planned| planned.case.command.clone_from(&scope.command));
        self.changes
            .inspect(|changes| changes.narrow(&mut plan, &surveys));
        self.journal.record(Observation::Planned(plan))
    }

    /// Tries a case, and again on a fresh target if it shows something new.
    fn settle(
        &self,
        runner: &mut Runner,
        planned: &Planned,
        injection: &Option<Arc<Injection>>,
    ) -> Result<Tried> {
        if let Some(tried) = self.journal.observer().tried.get(&planned.case.to_string()) {
            return Ok(tried.clone());
        }
        let attempt = |runner: &mut Runner| self.sweeper.attempt(runner, planned, injection, false);
        let alone = runner.is_fresh();
        let mut tried = Tried::new(planned.case.clone(), attempt(runner)?, alone);
        let doubted = judge::doubted(&self.journal.observer(), planned, &tried);
        if !alone && !doubted.is_empty() {
            runner.start_afresh();
            match attempt(runner) {
                Ok(outcome) => tried.confirm(doubted, outcome),
                // It is kept unconfirmed, or the sweep would lose the same host again when it goes on.
                Err(error @ Error::CannotRun(_)) => return self.record(tried).and(Err(error)),
                Err(error) => return Err(error),
            }
        }
        self.record(tried.clone())?;
        self.control(runner, &tried).map(|()| tried)
    }

    /// Repeats the workload with no fault, once a fault has seemed to make it unsteady. What it
    /// shows by itself is then a finding of the control, and none of any fault.
    fn control(&self, runner: &mut Runner, tried: &Tried) -> Result<()> {
        let (control, suspects) = (
            tried.case.without_fault(),
            judge::unsteady(&self.journal.observer(), tried),
        );
        let is_new = || {
            self.controlled
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(control.workload.clone())
        };
        if suspects.is_empty() || !runner.can_reboot() || !is_new() {
            return Ok(());
        }
        for _ in 0..CONTROL_RUNS {
            let outcome = self
                .sweeper
                .attempt(runner, &control.clone().into(), &None, false)?;
            if !outcome.is_safe() {
                return self.record(Tried::new(control, outcome, false));
            }
        }
        Ok(())
    }

    /// Repeats under the tracer the cases that are safe to repeat. Starting it takes as long as 200
    /// cases do, so it would be most of the cost of every crash if it were always attached.
    fn trace(&self, runner: &mut Runner, injection: &Option<Arc<Injection>>) -> Result<()> {
        let so_far = self.journal.observer().clone();
        if so_far.start.identity.tracer.is_some() {
            // Its kernel has probes at the error exits.
            runner.release();
        }
        for (planned, tried) in so_far.cases() {
            if let Some(mut tried) = tried.filter(|tried| so_far.awaits_tracer(tried)).cloned() {
                tried.add_traced(self.sweeper.attempt(runner, planned, injection, true)?);
                self.record(tried)?;
            }
        }
        runner.release();
        Ok(())
    }

    /// Takes each verb's cost, in a guest whose allocator checks nothing.
    fn measure(&self, runner: &mut Runner, so_far: &journal::Journal) -> Result<()> {
        let tried = so_far.tried.values();
        let controls = tried.filter(|t| t.case.fault == FaultKind::None && t.outcome.works());
        let workloads = (controls.map(|tried| tried.case.workload.clone()))
            .filter(|name| name != EXIT && name != TWO_DEVICES && !awaits_order(name))
            .collect();
        runner.set_machine(Machine::instructions());
        runner.equip(Equip::default());
        (self.journal).record(Observation::Costs(runner.ask(Costs { workloads })?))
    }

    fn record(&self, tried: Tried) -> Result<()> {
        let reached = self.sweeper.take_reached();
        if !reached.is_empty() {
            self.journal.record(Observation::Reached(reached))?;
        }
        self.journal.record(Observation::Tried(Box::new(tried)))
    }
}
