//! A sweep, as a strategy: it does only what its journal still lacks.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Instant,
};

use rdmalab_kernel::Progress;
use rdmalab_lab::{Next, Observed, Restart, Runner, Step, Strategy};
use rdmalab_protocol::{
    Error, FaultKind, Machine, Observation, Probes, Result,
    job::{Equip, Injection, Run},
    sweep::{Case, Costs, DriverProbes, LOAD, Planned, Reach},
    workload::{Quirk, Spec},
};

use super::{
    changes::Changes,
    entry::{Entry, Role, Tried},
    journal::Journal,
    order, scope,
    search::{Move, Search},
    source_lines,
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
        search: Search::default(),
        search_clock: None,
        is_tracing: false,
        reloaded: BTreeSet::new(),
        progress: BTreeMap::new(),
    };
    runner.follow(sweep, guests)?;
    let so_far = journal.observer().clone();
    if so_far.costs.is_some() {
        return Ok(());
    } else if changes.is_some()
        || !so_far.start.identity.command.is_empty()
        || !so_far.start.identity.kinds.has_single_faults()
    {
        return journal.record(Entry::Costs(BTreeMap::new()));
    }
    let quirks = [
        Quirk::Abandons,
        Quirk::SecondDevice,
        Quirk::Flows,
        Quirk::Lifecycle,
    ];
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
    /// The probes for a new target, with how many exits had been reached when they were made, and
    /// whether they are for scripts.
    probes: Option<((usize, bool), Arc<DriverProbes>)>,
    search: Search,
    /// When the search began or went on, the seconds that it had taken by then, and those that the
    /// progress shows.
    search_clock: Option<(Instant, f64, usize)>,
    /// The first runner's last trial was under the tracer.
    is_tracing: bool,
    /// The runners whose last trial loaded the driver again. Their probes in it are gone.
    reloaded: BTreeSet<usize>,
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
                None if self
                    .running
                    .values()
                    .any(|case| case.is_real() && case.script.is_none()) =>
                {
                    return None;
                }
                None => {}
            }
        }
        next.map(|(planned, role)| (planned.clone(), Some(role)))
    }

    /// Once the plan's cases are taken: the next generated case, if there is one for now.
    fn searching(&mut self) -> Result<Option<(Planned, Option<Role>)>> {
        loop {
            let journal = self.journal.observer();
            if journal.has_searched() {
                return Ok(None);
            }
            let earlier = journal.batches.last().map_or(0.0, |batch| batch.seconds);
            let (began, earlier, shown) =
                self.search_clock
                    .get_or_insert((Instant::now(), earlier, 0));
            let (seconds, limit) = (
                *earlier + began.elapsed().as_secs_f64(),
                (journal.start.minutes * 60.0) as usize,
            );
            let title = "seconds of sequences and races";
            let progress = self
                .progress
                .entry(title)
                .or_insert_with(|| Progress::counting(title, limit));
            (mem::replace(shown, limit.min(seconds as usize))..*shown)
                .for_each(|_| progress.advance());
            let is_free = |case: &Case| !self.running.values().any(|running| running == case);
            let next = self.search.next(&journal, seconds, is_free);
            drop(journal);
            match next {
                Move::Try(planned, role) => return Ok(Some((*planned, Some(role)))),
                Move::Record(entry) => self.journal.record(entry)?,
                Move::Wait | Move::Done => return Ok(None),
            }
        }
    }

    fn probes(
        &mut self,
        journal: &Journal,
        case: &Case,
        watches_exits: bool,
    ) -> Result<Arc<DriverProbes>> {
        if !watches_exits {
            return self.sweeper.probes(case, Vec::new());
        }
        let key = (journal.reached.len(), case.script.is_some());
        if let Some((_, probes)) = self
            .probes
            .as_ref()
            .filter(|(made_for, _)| *made_for == key)
        {
            return Ok(probes.clone());
        }
        let places = self.sweeper.abilities.exits.iter().map(|exit| &exit.place);
        let probes = self.sweeper.probes(
            case,
            places
                .filter(|place| !journal.reached.contains(*place))
                .cloned()
                .collect(),
        )?;
        Ok(self.probes.insert((key, probes)).1.clone())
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
        let mut next = match journal.plan {
            None => self.exploring(&journal),
            Some(_) => self.trying(&journal, runner),
        };
        // Whoever runs the last cases also runs what follows from them. The first runner waits for
        // those that it may have to repeat under the tracer.
        let is_planned = |case: &Case| case.is_real() && case.script.is_none();
        let mut is_needed =
            journal.plan.is_none() || (runner == 0 && self.running.values().any(is_planned));
        if next.is_none() && !is_needed {
            drop(journal);
            next = self.searching()?;
            journal = self.journal.observer();
            is_needed = !journal.has_searched();
        }
        let Some((planned, role)) = next else {
            return Ok(if is_needed { Next::Wait } else { Next::Done });
        };
        let (case, is_traced) = (&planned.case, role == Some(Role::Traced));
        if case.fault == FaultKind::Function && self.injection.is_none() {
            self.injection = sweeper.injection(journal.cases().map(|(planned, _)| planned));
        }
        // The tracer probes the same instructions as the watch on exits does.
        let equipment = Equip {
            probes: Some(self.probes(&journal, case, !is_traced)?),
            ..sweeper.equipment(case, role.unwrap_or(Role::First), &self.injection)
        };
        let changes_tracer =
            runner == 0 && mem::replace(&mut self.is_tracing, is_traced) != is_traced;
        let lacks_probes = self.reloaded.remove(&runner) && case.workload != LOAD;
        self.reloaded
            .extend((case.workload == LOAD).then_some(runner));
        let restart = match role {
            _ if lacks_probes => Restart::Kernel,
            _ if changes_tracer => Restart::Agent,
            Some(Role::Confirmation) => Restart::Kernel,
            _ => Restart::Nothing,
        };
        let trial = case.trial(role.map_or(Probes::Survey, |_| Probes::Audit));
        self.running.insert(runner, case.clone());
        let step = Step {
            run: Run::new(trial, 0),
            equipment,
            restart,
            machine: sweeper.machine(case, role.unwrap_or(Role::First)),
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
        if matches!(role, Role::First | Role::Traced) && planned.case.script.is_none() {
            self.advance(&planned.case, role);
        }
        let (ran, is_safe) = self.sweeper.keep(planned, role, observed);
        self.journal.record(Entry::Ran(ran.into()))?;
        Ok(is_safe)
    }
}
