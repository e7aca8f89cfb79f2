//! A sweep, as a strategy: it does only what its journal still lacks.

use std::{collections::BTreeMap, mem, sync::Arc};

use rdmalab_kernel::Progress;
use rdmalab_lab::{Next, Observed, Restart, Runner, Step, Strategy};
use rdmalab_protocol::{
    Error, FaultKind, Machine, Observation, Probes, Result,
    job::{Equip, Injection, Run},
    sweep::{Case, Costs, DriverProbes, Planned, Reach},
    workload::{Quirk, Spec},
};

use super::{
    changes::Changes,
    entry::{Entry, Role},
    journal::Journal,
    order, scope, source_lines,
    sweeper::Sweeper,
};

/// Runs the sweep to its end on so many guests at once.
pub fn run(
    sweeper: &Sweeper,
    mut runner: Runner,
    journal: &rdmalab_lab::Journal<Journal>,
    changes: Option<&Changes>,
    guests: usize,
) -> Result<()> {
    journal.record(Entry::Exits(source_lines::place_exits(
        &sweeper.abilities.exits,
        &sweeper.debug_files,
    )))?;
    let sweep = Sweep {
        sweeper,
        journal,
        changes,
        running: BTreeMap::new(),
        reaches: BTreeMap::new(),
        injection: None,
        probes: None,
        is_tracing: false,
        progress: BTreeMap::new(),
    };
    runner.follow(sweep, guests)?;
    let so_far = journal.observer().clone();
    if so_far.costs.is_some() {
        return Ok(());
    } else if changes.is_some() || !so_far.start.identity.command.is_empty() {
        return journal.record(Entry::Costs(BTreeMap::new()));
    }
    let controls = so_far
        .tried
        .values()
        .filter(|it| it.case.fault == FaultKind::None && it.outcome.works());
    let is_plain = |name: &String| {
        ![Quirk::Abandons, Quirk::SecondDevice, Quirk::Flows]
            .into_iter()
            .any(|quirk| Spec::new(name).has(quirk))
    };
    let workloads = controls
        .map(|tried| tried.case.workload.clone())
        .filter(is_plain)
        .collect();
    // Costs are measured in a guest whose allocator checks nothing.
    runner.set_machine(Machine::instructions());
    runner.equip(Equip::default());
    journal.record(Entry::Costs(runner.ask(Costs { workloads })?))
}

struct Sweep<'a> {
    sweeper: &'a Sweeper,
    journal: &'a rdmalab_lab::Journal<Journal>,
    changes: Option<&'a Changes>,
    /// The case that each busy runner has.
    running: BTreeMap<usize, Case>,
    /// Each workload's survey, until the plan is made.
    reaches: BTreeMap<String, Reach>,
    injection: Option<Arc<Injection>>,
    /// The probes for a new target, with how many exits had been reached when they were made.
    probes: Option<(usize, Arc<DriverProbes>)>,
    /// The first runner's last trial was under the tracer.
    is_tracing: bool,
    progress: BTreeMap<&'static str, Progress>,
}

/// A runner's index, its case, and why the case runs. A survey has no role.
type Task = (usize, Planned, Option<Role>);

impl Sweep<'_> {
    fn is_free(&self, case: &Case) -> bool {
        !self.running.values().any(|running| running == case)
    }

    /// Before there is a plan: each workload runs with no fault, and is surveyed if it works.
    fn exploring(&self, journal: &Journal) -> Option<(Planned, Option<Role>)> {
        let controls = scope::controls(&journal.start.identity);
        let works = |case: &Case| {
            journal
                .tried
                .get(&case.to_string())
                .is_some_and(|tried| tried.outcome.works())
        };
        let awaits_survey = |it: &&Planned| {
            works(&it.case)
                && self.is_free(&it.case)
                && !self.reaches.contains_key(&it.case.workload)
        };
        let survey = controls
            .iter()
            .find(awaits_survey)
            .map(|control| (control.clone(), None));
        survey.or_else(|| {
            order::untraced(journal, controls.iter(), |case| self.is_free(case))
                .map(|(planned, role)| (planned.clone(), Some(role)))
        })
    }

    /// Starting the tracer takes as long as 200 cases do, and would be most of the cost of every crash
    /// if it were always attached. So the first runner repeats the safe cases under it, once all
    /// real faults have been tried, while the others skip functions.
    fn trying(&self, journal: &Journal, runner: usize) -> Option<(Planned, Option<Role>)> {
        let next = order::untraced(
            journal,
            journal.cases().map(|(planned, _)| planned),
            |case| self.is_free(case),
        );
        if runner == 0
            && journal.start.identity.tracer.is_some()
            && next.is_none_or(|(planned, _)| !planned.case.is_real())
        {
            match order::traced(journal) {
                Some(planned) => return Some((planned.clone(), Some(Role::Traced))),
                None if self.running.values().any(Case::is_real) => return None,
                None => {}
            }
        }
        next.map(|(planned, role)| (planned.clone(), Some(role)))
    }

    fn probes(&mut self, journal: &Journal, watches_exits: bool) -> Arc<DriverProbes> {
        let unreached = self
            .sweeper
            .abilities
            .exits
            .iter()
            .map(|exit| &exit.place)
            .filter(|place| !journal.reached.contains(*place));
        self.probes
            .take_if(|(reached, _)| *reached != journal.reached.len());
        match watches_exits {
            true => self
                .probes
                .get_or_insert_with(|| {
                    (
                        journal.reached.len(),
                        self.sweeper.probes(unreached.cloned().collect()),
                    )
                })
                .1
                .clone(),
            false => self.sweeper.probes(Vec::new()),
        }
    }

    /// Counts a trial in the progress of its stage.
    fn advance(&mut self, case: &Case) {
        let journal = self.journal.observer();
        let (title, is_like) = match journal.plan {
            None => ("surveying", None),
            Some(_) if case.is_real() => ("real faults", Some(true)),
            Some(_) => ("functions", Some(false)),
        };
        let count = || match is_like {
            None => journal.start.identity.workloads.len(),
            Some(is_real) => journal
                .cases()
                .filter(|(planned, tried)| tried.is_none() && planned.case.is_real() == is_real)
                .count(),
        };
        self.progress
            .entry(title)
            .or_insert_with(|| Progress::counting(title, count()))
            .advance();
    }
}

impl Strategy for Sweep<'_> {
    type Task = Task;

    fn next(&mut self, runner: usize) -> Result<Next<Task>> {
        let (sweeper, mut journal) = (self.sweeper, self.journal.observer());
        if journal.plan.is_none() && self.running.is_empty() && self.exploring(&journal).is_none() {
            let plan = scope::plan(
                sweeper,
                &journal,
                self.changes,
                mem::take(&mut self.reaches),
            );
            drop(journal);
            self.journal.record(Entry::Planned(plan))?;
            journal = self.journal.observer();
        }
        let next = if journal.plan.is_none() {
            self.exploring(&journal)
        } else {
            self.trying(&journal, runner)
        };
        let Some((planned, role)) = next else {
            // Whoever runs the last cases also runs what follows from them.
            let is_needed =
                journal.plan.is_none() || (runner == 0 && self.running.values().any(Case::is_real));
            return Ok(if is_needed { Next::Wait } else { Next::Done });
        };
        let (case, is_traced) = (&planned.case, role == Some(Role::Traced));
        if case.fault == FaultKind::Function && self.injection.is_none() {
            self.injection = sweeper.injection(journal.cases().map(|(planned, _)| planned));
        }
        // The tracer probes the same instructions as the watch on exits does. A guest that has no memory
        // seldom lasts, and on a model the watch would double the time to start the next.
        let is_brief =
            case.fault == FaultKind::Allocations && journal.start.environment.hardware.device_model;
        let equipment = Equip {
            probes: Some(self.probes(&journal, !is_traced && !is_brief)),
            ..sweeper.equipment(case, role.unwrap_or(Role::First), &self.injection)
        };
        let restart = match role {
            _ if runner == 0 && mem::replace(&mut self.is_tracing, is_traced) != is_traced => {
                Restart::Agent
            }
            Some(Role::Confirmation) => Restart::Kernel,
            _ => Restart::Nothing,
        };
        let trial = case.trial(if role.is_some() {
            Probes::Audit
        } else {
            Probes::Survey
        });
        self.running.insert(runner, case.clone());
        Ok(Next::Run(
            (runner, planned, role),
            Step {
                run: Run::new(trial, 0),
                equipment,
                restart,
            }
            .into(),
        ))
    }

    fn observe(&mut self, (runner, planned, role): Task, observed: Observed) -> Result<bool> {
        self.running.remove(&runner);
        let Some(role) = role else {
            for observation in observed.observations {
                match observation {
                    Observation::Surveyed(reach) => {
                        drop(self.reaches.insert(planned.case.workload.clone(), *reach))
                    }
                    Observation::End(ending) => self
                        .journal
                        .record(Entry::Reached(ending.driver.unwrap_or_default().exits))?,
                    Observation::Crashed { what, console, .. } => {
                        return Err(Error::TargetLost { what, console });
                    }
                    _ => {}
                }
            }
            return Ok(true);
        };
        if role == Role::First {
            self.advance(&planned.case);
        }
        let (ran, is_safe) = self.sweeper.keep(planned, role, observed);
        self.journal
            .record(Entry::Ran(ran.into()))
            .map(|()| is_safe)
    }
}
