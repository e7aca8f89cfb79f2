//! What differs between two sweeps.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    anchor::{Anchors, Key},
    matching::{self, Matched},
    pairing::{Aspect, changes},
};
use crate::{
    overhead::Unit,
    result::Report,
    sweep::{
        journal::difference,
        report::{Answer, Finding, Kind, Sweep},
        symptom::{ERROR_COMPLETION, NO_COMPLETION, SUCCESS},
    },
};

/// The `comparison` section of `result.json`. What is new or changed is in `findings`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub old: Side,
    pub new: Side,
    /// How many faults both sweeps made.
    pub compared: usize,
    /// How many findings both have.
    pub unchanged: usize,
    pub fixed: Vec<Finding>,
    /// Old findings whose fault the new sweep did not make.
    pub untried: Vec<Finding>,
    pub unit: Unit,
    pub costs: BTreeMap<String, Cost>,
    /// Why finding no regression would prove nothing.
    pub doubts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Side {
    pub kernel: String,
    pub build: String,
    /// Sites.
    pub found: usize,
    pub fired: usize,
    pub absorbed: usize,
    pub unreachable: usize,
    pub findings: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub old: u64,
    pub new: u64,
}

impl Cost {
    pub fn change(self) -> f64 {
        self.new as f64 / self.old.max(1) as f64 - 1.0
    }
}

pub(super) type Release<'a> = (&'a Report, &'a Sweep);
pub(super) type Groups<'a> = BTreeMap<Key, Vec<&'a Answer>>;

/// Also gives the findings that are new or changed.
pub fn compare(old: Release, new: Release) -> (Comparison, Vec<Finding>) {
    let anchors = Anchors::of(&old.1.answers, &new.1.answers);
    let (was, is) = (groups(&anchors, old.1), groups(&anchors, new.1));
    let Matched {
        mut findings,
        fixed,
        untried,
        unchanged,
    } = matching::findings(&anchors, (old, &was), (new, &is));
    for (key, answers) in &is {
        let change = was
            .get(key)
            .and_then(|before| change(&anchors, before, answers));
        let is_new = |change: &Finding| {
            let said = |known: &Finding| {
                (&known.what, &known.verb, &known.site)
                    == (&change.what, &change.verb, &change.site)
            };
            !findings.iter().any(said)
        };
        findings.extend(change.filter(is_new));
    }
    for (number, finding) in (1..).zip(&mut findings) {
        finding.scenario = format!("findings/{number}.toml");
    }
    let same_clock = old.0.environment.clock == new.0.environment.clock;
    let costs = old
        .1
        .costs
        .iter()
        .filter(|_| same_clock)
        .filter_map(|(verb, &old)| {
            Some((
                verb.clone(),
                Cost {
                    old,
                    new: *new.1.costs.get(verb)?,
                },
            ))
        });
    let compared = is
        .iter()
        .filter(|(key, _)| was.contains_key(key))
        .map(|(_, all)| all.len())
        .sum();
    let mut doubts = [
        partial("old", old),
        partial("new", new),
        unlike(old.1, new.1),
    ]
    .concat();
    doubts.extend((compared == 0).then(|| "the sweeps have no fault in common".into()));
    let comparison = Comparison {
        old: side(old),
        new: side(new),
        compared,
        unchanged,
        fixed,
        untried,
        unit: new.0.environment.clock.into(),
        costs: costs.collect(),
        doubts,
    };
    (comparison, findings)
}

fn groups<'a>(anchors: &Anchors, sweep: &'a Sweep) -> Groups<'a> {
    let mut groups = Groups::new();
    for answer in &sweep.answers {
        groups
            .entry(anchors.key_of(answer))
            .or_default()
            .push(answer);
    }
    groups
}

/// After a fault in rdma_cm, the two ends and TCP's random back-off race to decide whether the
/// connection works. Only what the calls returned is the same each time.
fn repeatable_answer(answer: &Answer) -> Option<String> {
    let connects = (answer.verb.as_deref()).is_some_and(|verb| verb.starts_with("rdma_"));
    match answer.answer.as_deref()? {
        ERROR_COMPLETION | NO_COMPLETION if connects => Some(SUCCESS.into()),
        said => Some(said.into()),
    }
}

/// An errno or an origin that one fault now gives, and did not give before.
fn change(anchors: &Anchors, before: &[&Answer], now: &[&Answer]) -> Option<Finding> {
    let origin = |answer: &Answer| {
        let found = anchors.find(answer.verb.as_deref(), answer.origin.split(' '));
        found.filter(|name| !name.is_empty()).map(String::from)
    };
    let aspects: [(&str, Aspect); 2] =
        [("the answer", &repeatable_answer), ("the origin", &origin)];
    aspects.into_iter().find_map(|(name, of)| {
        let (answer, known, value) = changes((before, of), (now, of)).into_iter().next()?;
        Some(Finding {
            kind: Kind::Changed,
            verb: answer.verb.clone(),
            site: answer.case.function().map(String::from),
            scenario: String::new(),
            real: answer.case.is_real(),
            what: format!("{name} was {known}, and is {value}"),
            place: answer.origin.split_whitespace().next().map(String::from),
            text: String::new(),
            case: answer.case.clone(),
            chain: answer.chain.split(' ').map(String::from).collect(),
            duplicates: Vec::new(),
            waived: None,
        })
    })
}

fn side((report, sweep): Release) -> Side {
    Side {
        kernel: report.environment.kernel.clone(),
        build: sweep.build.clone(),
        found: sweep.sites.found,
        fired: sweep.sites.fired,
        absorbed: sweep.sites.absorbed,
        unreachable: sweep.sites.unreachable.len(),
        findings: report.findings.len(),
    }
}

fn partial(name: &str, (report, sweep): Release) -> Vec<String> {
    let partial = [
        sweep.shard.map(|shard| format!("is only shard {shard}")),
        (sweep.untried > 0 || report.stopped.is_some()).then(|| "is unfinished".into()),
        sweep.skipped.first().map(|what| format!("skipped {what}")),
    ];
    partial
        .into_iter()
        .flatten()
        .map(|why| format!("the {name} sweep {why}"))
        .collect()
}

/// Why the new sweep cannot vouch for what the old one covered.
fn unlike(old: &Sweep, new: &Sweep) -> Vec<String> {
    let options = difference(&old.scope, &new.scope).map(|why| format!("has other options: {why}"));
    let lost = (new.inapplicable.iter())
        .filter(|lack| !old.inapplicable.contains(lack))
        .map(|lack| format!("left out what the old one did not: {lack}"));
    (options
        .into_iter()
        .chain(lost)
        .chain(new.doubts.iter().cloned()))
    .map(|why| format!("the new sweep {why}"))
    .collect()
}
