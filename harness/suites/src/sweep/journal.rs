//! A sweep's observations. Each is saved as it is made, so a sweep can go on after any end.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use rdmalab_protocol::{
    Context, Environment, Error, Log, Observer, Result,
    kernel_log::Kind,
    read_observations,
    sweep::{Case, Exit, FaultKind, Plan, Planned},
};
use rdmatrace_model::errno::Errno;
use serde::{Deserialize, Serialize};

use super::{
    symptom::{Outcome, Symptom},
    waiver::Waiver,
};
use crate::{
    factors::{self, Factors, Purpose},
    result::sweep::{Scope, Shard},
};

/// The journal's name in a result folder.
pub const FILE: &str = "sweep.jsonl";

/// What a sweep was asked to try, and by which build of rdmalab.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub rdmalab: String,
    pub build: String,
    pub provider: String,
    pub tracer: Option<String>,
    pub workloads: Vec<String>,
    pub sites: Vec<String>,
    pub core: bool,
    #[serde(default)]
    pub command: Vec<String>,
    /// The functions that `--since` found changed.
    #[serde(default)]
    pub changed: Option<BTreeSet<String>>,
}

impl Identity {
    /// The part of it that `result.json` shows.
    pub fn scope(&self) -> Scope {
        Scope {
            workloads: self.workloads.clone(),
            sites: self.sites.iter().cloned().collect(),
            core: self.core,
            traced: self.tracer.is_some(),
            command: self.command.clone(),
            changed: self.changed.clone(),
        }
    }
}

/// A sweep's options and environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub identity: Identity,
    pub shard: Option<Shard>,
    pub environment: Environment,
    pub seed: u64,
    pub strict: bool,
    pub waivers: Vec<Waiver>,
    /// The options that replay a finding on the same driver.
    pub options: Vec<String>,
}

impl Start {
    /// What must be the same for cases to belong to one sweep.
    pub fn factors(&self) -> Factors {
        let (identity, mut environment) = (&self.identity, self.environment.clone());
        factors::complete(&mut environment, &identity.build);
        Factors::of(&environment, Purpose::Join)
            .with_scope(&identity.scope())
            .with(
                "tracer",
                &factors::tracer(identity.tracer.as_deref(), &identity.rdmalab),
            )
            .with("seed", &self.seed)
    }
}

/// A case, and what it showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tried {
    pub case: Case,
    pub outcome: Outcome,
    /// No other case had run on its target.
    pub alone: bool,
    /// It has run under the tracer too.
    pub traced: bool,
    /// What it showed among other cases, and not alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<Symptom>,
}

impl Tried {
    /// A case's first run, with no tracer.
    pub fn new(case: Case, outcome: Outcome, alone: bool) -> Self {
        Self {
            case,
            outcome,
            alone,
            traced: false,
            unconfirmed: None,
        }
    }

    /// Takes what the case showed under the tracer. Only a dropped error is a new symptom there.
    pub fn add_traced(&mut self, outcome: Outcome) {
        let known = &self.outcome.symptoms;
        let is_new = |symptom: &Symptom| !known.iter().any(|known| known.is_like(symptom));
        let (dropped, others): (Vec<_>, Vec<_>) = (outcome.symptoms.into_iter().filter(is_new))
            .partition(|symptom| symptom.kind == Kind::Swallowed);
        self.outcome.symptoms.extend(dropped);
        self.unconfirmed = (others.into_iter().find(Symptom::is_fatal)).or(self.unconfirmed.take());
        (self.outcome.origin, self.traced) = (outcome.origin, true);
    }

    /// Takes what the case showed alone. A symptom that is gone then is kept as unconfirmed.
    pub fn confirm(&mut self, doubted: Vec<Symptom>, alone: Outcome) {
        // Damage to a kernel seldom shows in the same way twice.
        let recurs = |first: &Symptom| {
            let is_same = |s: &Symptom| s.is_like(first) || (s.is_fatal() && first.is_fatal());
            alone.symptoms.iter().any(is_same)
        };
        self.unconfirmed = doubted.into_iter().find(|symptom| !recurs(symptom));
        (self.outcome, self.alone) = (alone, true);
    }
}

/// One line of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    /// Again each time the sweep goes on.
    Started(Box<Start>),
    Planned(Plan),
    /// Replaces an earlier one of the same case.
    Tried(Box<Tried>),
    Costs(BTreeMap<String, u64>),
    /// All the error exits that are watched.
    Exits(Vec<Exit>),
    /// The places of some that have run.
    Reached(Vec<String>),
}

/// All that a sweep has observed so far.
#[derive(Clone, Debug)]
pub struct Journal {
    pub start: Start,
    pub plan: Option<Plan>,
    /// By the case's name.
    pub tried: BTreeMap<String, Tried>,
    pub costs: Option<BTreeMap<String, u64>>,
    pub exits: Vec<Exit>,
    pub reached: BTreeSet<String>,
}

impl Journal {
    /// A sweep that has observed nothing yet.
    pub fn new(start: Start) -> Self {
        Self {
            start,
            plan: None,
            tried: BTreeMap::new(),
            costs: None,
            exits: Vec::new(),
            reached: BTreeSet::new(),
        }
    }

    /// Reads the journal in a result folder.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let mut observations = read_observations(&path)?.into_iter();
        let Some(Observation::Started(start)) = observations.next() else {
            return Err(Error::BadInput(format!(
                "{} holds no sweep",
                path.display()
            )));
        };
        let mut journal = Self::new(*start);
        observations.for_each(|observation| journal.add(observation));
        if let Some(shard) = journal.start.shard {
            shard.check().or_bad_input(path.display())?;
        }
        Ok(journal)
    }

    /// Takes the next observation.
    pub fn add(&mut self, observation: Observation) {
        match observation {
            Observation::Started(start) => self.start = *start,
            Observation::Planned(plan) => self.plan = Some(plan),
            Observation::Tried(tried) => drop(self.tried.insert(tried.case.to_string(), *tried)),
            Observation::Costs(costs) => self.costs = Some(costs),
            Observation::Exits(exits) => self.exits = exits,
            Observation::Reached(places) => self.reached.extend(places),
        }
    }

    /// Writes all of it to a new journal.
    pub fn write(&self, log: &mut Log) -> Result<()> {
        let tried = self.tried.values().cloned().map(Box::new);
        [Observation::Started(Box::new(self.start.clone()))]
            .into_iter()
            .chain(self.plan.clone().map(Observation::Planned))
            .chain(tried.map(Observation::Tried))
            .chain(self.costs.clone().map(Observation::Costs))
            .chain([
                Observation::Exits(self.exits.clone()),
                Observation::Reached(self.reached.iter().cloned().collect()),
            ])
            .try_for_each(|observation| log.append(&observation))
    }

    /// This shard's cases in order, each with what it showed if it has been tried.
    pub fn cases(&self) -> impl Iterator<Item = (&Planned, Option<&Tried>)> {
        let all = self.plan.iter().flat_map(|plan| &plan.cases);
        let own = all.filter(|planned| self.start.shard.is_none_or(|s| s.holds(&planned.case)));
        own.map(|planned| (planned, self.tried.get(&planned.case.to_string())))
    }

    /// Whether the case has yet to be repeated under the tracer.
    pub fn awaits_tracer(&self, tried: &Tried) -> bool {
        let identity = &self.start.identity;
        // An error that reached the program was not dropped, and `--since` has no origins to compare.
        // With no answer, there is no call to match the tracer's records with.
        let adds_nothing = (tried.outcome.answer.as_deref())
            .is_none_or(|answer| identity.changed.is_some() && answer.parse::<Errno>().is_ok());
        let is_due = identity.tracer.is_some() && !tried.traced && !adds_nothing;
        is_due && tried.case.has_origin() && tried.outcome.fired && tried.outcome.is_safe()
    }

    /// Whether nothing is left to do.
    pub fn is_complete(&self) -> bool {
        self.plan.is_some()
            && self.costs.is_some()
            && self
                .cases()
                .all(|(_, tried)| tried.is_some_and(|tried| !self.awaits_tracer(tried)))
    }

    /// The symptoms that are the fault's doing: a workload shows its own without any fault.
    pub fn own_symptoms<'a>(&self, case: &Case, outcome: &'a Outcome) -> Vec<&'a Symptom> {
        let control = (case.fault != FaultKind::None)
            .then(|| self.tried.get(&Case::control(&case.workload).to_string()))
            .flatten();
        let is_own = |symptom: &&Symptom| {
            let mut background = control.iter().flat_map(|t| &t.outcome.symptoms);
            !background.any(|known| known.is_like(symptom) && known.amount >= symptom.amount)
        };
        outcome.symptoms.iter().filter(is_own).collect()
    }

    /// The own symptoms that each make a finding, so that a known one cannot hide a new one. What
    /// is lost on a kernel that can no longer be trusted proves no second defect.
    pub fn defects<'a>(&self, case: &Case, outcome: &'a Outcome) -> Vec<&'a Symptom> {
        let mut symptoms = self.own_symptoms(case, outcome);
        if symptoms.iter().any(|symptom| symptom.is_fatal()) {
            symptoms.retain(|symptom| symptom.is_fatal());
        }
        symptoms
    }
}

impl Observer for Journal {
    const FILE: &'static str = FILE;
    type Observation = Observation;

    fn observe(&mut self, observation: Observation) {
        self.add(observation);
    }
}
