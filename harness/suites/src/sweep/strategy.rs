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
    entry::{Entry, Role, Tried},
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
    let exits = source_lines::place_exits(&sweeper.abilities.exits, &sweeper.debug_files);
    journal.record(Entry::Exits(exits))?;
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
    let quirks = [Quirk::Abandons, Quirk::SecondDevice, Quirk::Flows];
    let is_plain = |name: &String| !quirks.iter().any(|&quirk| Spec::new(name).has(quirk));
    let works = |it: &&Tried| it.case.fault == FaultKind::None && it.outcome.works();
    let controls = so_far.tried.values().filter(works);
    let workloads = controls
        .map(|it| it.case.workload.clone())
        .filter(is_plain)
        .collect();
    let _measuring = Progress::stages("measuring what each verb costs");
    // Costs are measured in a guest whose allocator checks nothing.
    runner.release();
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
        let works = |case: &Case| journal.of(case).is_some_and(|tried| tried.outcome.works());
        let is_surveyed = |case: &Case| self.reaches.contains_key(&case.workload);
        let is_due = |case: &Case| works(case) && self.is_free(case) && !is_surveyed(case);
        if let Some(control) = controls.iter().find(|it| is_due(&it.case)) {
            return Some((control.clone(), None));
        }
        let (planned, role) = order::untraced(journal, controls.iter(), |case| self.is_free(case))?;
        Some((planned.clone(), Some(role)))
    }

    /// Starting the tracer takes as long as 200 cases do, and would be most of the cost of every crash
    /// if it were always attached. So the first runner repeats the safe cases under it, once all
    /// real faults have been tried, while the others skip functions.
    fn trying(&self, journal: &Journal, runner: usize) -> Option<(Planned, Option<Role>)> {
        let cases = journal.cases().map(|(planned, _)| planned);
        let next = order::untraced(journal, cases, |case| self.is_free(case));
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
        if !watches_exits {
            return self.sweeper.probes(Vec::new());
        }
        let reached = &journal.reached;
        let make = || {
            let places = self.sweeper.abilities.exits.iter().map(|exit| &exit.place);
            let unreached = places.filter(|place| !reached.contains(*place));
            (
                reached.len(),
                self.sweeper.probes(unreached.cloned().collect()),
            )
        };
        self.probes.take_if(|(count, _)| *count != reached.len());
        self.probes.get_or_insert_with(make).1.clone()
    }

    /// Counts a trial in the progress of its stage.
    fn advance(&mut self, case: &Case, role: Role) {
        let journal = self.journal.observer();
        let title = match journal.plan {
            _ if role == Role::Traced => "under the tracer",
            None => "surveying",
            Some(_) if case.is_real() => "real faults",
            Some(_) => "functions",
        };
        let is_left = |(planned, tried): &(&Planned, Option<&Tried>)| match role {
            Role::Traced => tried.is_some_and(|tried| journal.awaits_tracer(tried)),
            _ => tried.is_none() && planned.case.is_real() == case.is_real(),
        };
        let count = || match journal.plan {
            None => journal.start.identity.workloads.len(),
            Some(_) => journal.cases().filter(is_left).count(),
        };
        let start = || Progress::counting(title, count());
        self.progress.entry(title).or_insert_with(start).advance();
    }
}

impl Strategy for Sweep<'_> {
    type Task = Task;

    fn next(&mut self, runner: usize) -> Result<Next<Task>> {
        let (sweeper, mut journal) = (self.sweeper, self.journal.observer());
        if journal.plan.is_none() && self.running.is_empty() && self.exploring(&journal).is_none() {
            let reaches = mem::take(&mut self.reaches);
            let plan = scope::plan(sweeper, &journal, self.changes, reaches);
            drop(journal);
            self.journal.record(Entry::Planned(plan))?;
            journal = self.journal.observer();
        }
        let next = match journal.plan {
            None => self.exploring(&journal),
            Some(_) => self.trying(&journal, runner),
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
        // The tracer probes the same instructions as the watch on exits does.
        let equipment = Equip {
            probes: Some(self.probes(&journal, !is_traced)),
            ..sweeper.equipment(case, role.unwrap_or(Role::First), &self.injection)
        };
        let restart = match role {
            _ if runner == 0 && mem::replace(&mut self.is_tracing, is_traced) != is_traced => {
                Restart::Agent
            }
            Some(Role::Confirmation) => Restart::Kernel,
            _ => Restart::Nothing,
        };
        let trial = case.trial(role.map_or(Probes::Survey, |_| Probes::Audit));
        self.running.insert(runner, case.clone());
        let step = Step {
            run: Run::new(trial, 0),
            equipment,
            restart,
            machine: sweeper.machine(role.unwrap_or(Role::First)),
        };
        Ok(Next::Run((runner, planned, role), step.into()))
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
        if matches!(role, Role::First | Role::Traced) {
            self.advance(&planned.case, role);
        }
        let (ran, is_safe) = self.sweeper.keep(planned, role, observed);
        self.journal.record(Entry::Ran(ran.into()))?;
        Ok(is_safe)
    }
}
