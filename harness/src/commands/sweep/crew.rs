//! Shares a sweep's work among stations, and records what they find.

use std::{
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use rdmalab_analysis::{
    result::sweep::Kind,
    sweep::{
        journal::{Journal, Observation, Tried},
        judge,
        symptom::Symptom,
    },
};
use rdmalab_kernel::Progress;
use rdmalab_lab::Target;
use rdmalab_planner::sweep::Planner;
use rdmalab_protocol::{
    Error, Log, Result,
    sweep::{Case, EXIT, FaultKind, Plan, Planned, TRAFFIC},
};

use super::station::{Equipment, Station};

pub struct Crew<'a> {
    equipment: &'a Equipment<'a>,
    stations: Vec<Station<'a>>,
    book: Book,
}

struct Book(Mutex<(Journal, Log)>);

impl Book {
    fn open(&self) -> MutexGuard<'_, (Journal, Log)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, observation: Observation) -> Result<()> {
        let (journal, log) = &mut *self.open();
        log.append(&observation)?;
        journal.add(observation);
        Ok(())
    }

    /// The case's defects, but for those that an earlier case has shown alone.
    fn doubted(&self, planned: &Planned, tried: &Tried) -> Vec<Symptom> {
        let journal = &self.open().0;
        let is_confirmed = |symptom: &Symptom| {
            let mut earlier = journal.cases().take_while(|(other, _)| *other != planned);
            earlier.any(|(other, tried)| {
                let alone = tried.filter(|t| t.alone).into_iter();
                (alone.flat_map(|t| journal.defects(&t.case, &t.outcome)))
                    .any(|shown| judge::is_duplicate((other, shown), (planned, symptom)))
            })
        };
        let defects = journal.defects(&tried.case, &tried.outcome).into_iter();
        defects.filter(|s| !is_confirmed(s)).cloned().collect()
    }

    /// Tries a case, and again on a clean target if it shows something new.
    fn settle(&self, station: &mut Station, planned: &Planned, all: &[Planned]) -> Result<Tried> {
        if let Some(tried) = self.open().0.tried.get(&planned.case.to_string()) {
            return Ok(tried.clone());
        }
        let mut tried = Tried {
            case: planned.case.clone(),
            alone: station.is_clean(),
            outcome: station.attempt(planned, all, false)?,
            traced: false,
            unconfirmed: None,
        };
        let doubted = self.doubted(planned, &tried);
        if !tried.alone && !doubted.is_empty() {
            station.start_afresh();
            match station.attempt(planned, all, false) {
                Ok(outcome) => tried.confirm(doubted, outcome),
                // It is kept unconfirmed, or the sweep would lose the same host again when it goes on.
                Err(error @ Error::CannotRun(_)) => {
                    return self
                        .record(Observation::Tried(Box::new(tried)))
                        .and(Err(error));
                }
                Err(error) => return Err(error),
            }
        }
        self.record(Observation::Tried(Box::new(tried.clone())))?;
        Ok(tried)
    }

    /// Repeats under the tracer the cases that are safe to repeat. Starting it takes as long as 200
    /// cases do, so it would be most of the cost of every crash if it were always attached.
    fn trace(&self, station: &mut Station, all: &[Planned]) -> Result<()> {
        let journal = self.open().0.clone();
        for (planned, tried) in journal.cases() {
            let Some(mut tried) = tried.filter(|tried| journal.awaits_tracer(tried)).cloned()
            else {
                continue;
            };
            let outcome = station.attempt(planned, all, true)?;
            let is_news = |symptom: &Symptom| {
                !tried
                    .outcome
                    .symptoms
                    .iter()
                    .any(|known| known.is_like(symptom))
            };
            let (dropped, others): (Vec<_>, Vec<_>) =
                (outcome.symptoms.into_iter().filter(is_news))
                    .partition(|symptom| symptom.kind == Kind::Swallowed);
            tried.outcome.symptoms.extend(dropped);
            tried.unconfirmed = (others.into_iter().find(Symptom::is_fatal)).or(tried.unconfirmed);
            (tried.outcome.origin, tried.traced) = (outcome.origin, true);
            self.record(Observation::Tried(Box::new(tried)))?;
        }
        station.shut_down();
        Ok(())
    }
}

impl<'a> Crew<'a> {
    pub fn new(
        equipment: &'a Equipment,
        first: Target,
        size: usize,
        journal: Journal,
        log: Log,
    ) -> Self {
        let mut first = Some(first);
        Self {
            equipment,
            stations: (0..size)
                .map(|_| Station::new(equipment, first.take()))
                .collect(),
            book: Book(Mutex::new((journal, log))),
        }
    }

    /// Gives the journal, with the error that left it incomplete.
    pub fn sweep(mut self) -> (Journal, Result<()>) {
        let ending = self.plan().and_then(|()| self.try_all());
        let journal = self.book.open().0.clone();
        (journal, ending)
    }

    /// Runs each workload with no fault, and surveys those that work.
    fn plan(&mut self) -> Result<()> {
        let Journal { start, plan, .. } = self.book.open().0.clone();
        if plan.is_some() {
            return Ok(());
        }
        let workloads = &start.identity.workloads;
        let mut plan = Plan {
            cases: workloads
                .iter()
                .map(|name| Case::control(name).into())
                .collect(),
            ..Plan::default()
        };
        let book = &self.book;
        let surveyed = share(
            &mut self.stations,
            &plan.cases,
            "surveying",
            false,
            |station, control| {
                let outcome = book.settle(station, control, &[])?.outcome;
                let works =
                    outcome.lacks.is_none() && !outcome.symptoms.iter().any(Symptom::is_fatal);
                let reach = works
                    .then(|| station.survey(&control.case.workload))
                    .transpose()?;
                Ok((reach, outcome.lacks))
            },
        )?;
        let mut surveys = Vec::new();
        for (name, surveyed) in workloads.iter().zip(surveyed) {
            match surveyed {
                (Some(reach), _) => surveys.push((name.clone(), reach)),
                (_, Some(lack)) => plan.inapplicable.push(format!("{name}: {lack}")),
                _ => plan
                    .skipped
                    .push(format!("every fault in {name}, which fails without one")),
            }
        }
        for (fault, name) in [
            (FaultKind::Allocation, "allocation"),
            (FaultKind::Function, "function"),
        ] {
            let refusal = self.equipment.refusal(fault);
            plan.skipped
                .extend(refusal.map(|why| format!("every {name} fault: {why}")));
        }
        for fault in FaultKind::UNDER_TRAFFIC {
            plan.inapplicable.extend(
                self.equipment
                    .refusal(fault)
                    .map(|why| format!("{fault}: {why}")),
            );
        }
        let planner = Planner {
            errnos: self.equipment.abilities.errnos.as_ref(),
            core: start.identity.core,
        };
        planner.extend(&mut plan, &surveys);
        let sites = &start.identity.sites;
        plan.cases.retain(|planned| {
            let is_wanted =
                sites.is_empty() || planned.chain.iter().any(|name| sites.contains(name));
            let fault = planned.case.fault;
            (is_wanted || fault == FaultKind::None) && self.equipment.refusal(fault).is_none()
        });
        self.book.record(Observation::Planned(plan))
    }

    fn try_all(&mut self) -> Result<()> {
        let journal = self.book.open().0.clone();
        let all: Vec<_> = journal
            .cases()
            .map(|(planned, _)| planned.clone())
            .collect();
        let untried = journal
            .cases()
            .filter(|(_, tried)| tried.is_none())
            .map(|(planned, _)| planned);
        let book = &self.book;
        let (real, skips): (Vec<_>, Vec<_>) = untried.partition(|planned| planned.case.is_real());
        share(
            &mut self.stations,
            &real,
            "real faults",
            false,
            |station, planned| book.settle(station, planned, &all).map(drop),
        )?;
        let tasks: Vec<_> = [None]
            .into_iter()
            .chain(skips.into_iter().map(Some))
            .collect();
        share(
            &mut self.stations,
            &tasks,
            "functions",
            true,
            |station, task| match task {
                Some(planned) => book.settle(station, planned, &all).map(drop),
                None => book.trace(station, &all),
            },
        )?;
        if journal.costs.is_some() {
            return Ok(());
        }
        let is_measured = |tried: &&Tried| {
            let name = tried.case.workload.as_str();
            tried.case.fault == FaultKind::None
                && tried.outcome.lacks.is_none()
                && !tried.outcome.symptoms.iter().any(Symptom::is_fatal)
                && name != EXIT
                && !TRAFFIC.contains(&name)
        };
        let controls = journal.tried.values().filter(is_measured);
        let costs = self
            .equipment
            .costs(controls.map(|t| t.case.workload.clone()).collect())?;
        self.book.record(Observation::Costs(costs))
    }
}

/// Each station takes the next task until none is left or one has failed. Results keep their order.
fn share<T: Sync, R: Send>(
    stations: &mut [Station],
    tasks: &[T],
    title: &str,
    is_last: bool,
    work: impl Fn(&mut Station, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next, progress) = (AtomicUsize::new(0), Progress::counting(title, tasks.len()));
    let results = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for station in stations {
            scope.spawn(|| {
                let take =
                    || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&i| i < tasks.len());
                while let Some(index) = take() {
                    let result = work(station, &tasks[index]);
                    if result.is_err() {
                        next.store(tasks.len(), Ordering::Relaxed);
                    }
                    progress.advance();
                    results
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .push((index, result));
                }
                if is_last {
                    station.shut_down();
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
