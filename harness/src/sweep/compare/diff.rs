//! What differs between two sweeps.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::anchor::{Anchors, Key};
use crate::{
    overhead::Unit,
    result::Report,
    sweep::{
        case::FaultKind,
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

type Release<'a> = (&'a Report, &'a Sweep);
type Aspect<'a> = &'a dyn Fn(&Answer) -> Option<String>;
type Groups<'a> = BTreeMap<Key, Vec<&'a Answer>>;

/// Also gives the findings that are new or changed.
pub fn compare(old: Release, new: Release) -> (Comparison, Vec<Finding>) {
    let anchors = Anchors::of(&old.1.answers, &new.1.answers);
    let (was, is) = (groups(&anchors, old.1), groups(&anchors, new.1));
    let (old_findings, new_findings) = (keyed(&anchors, old), keyed(&anchors, new));
    let mut findings = Vec::new();
    for found in &new_findings {
        if !old_findings.iter().any(|known| known.is_same(found)) {
            let mut finding = found.finding.clone();
            if let Some(before) = old_findings
                .iter()
                .find(|known| known.shares_a_fault(found))
            {
                let (kind, headline) = (before.finding.kind, before.finding.headline());
                finding.text += &format!("\nbefore, this fault gave a {kind}: {headline}");
            }
            findings.push(finding);
        }
    }
    let unchanged = new_findings.len() - findings.len();
    let gone = old_findings.iter().filter(|known| {
        !new_findings
            .iter()
            .any(|found| known.is_same(found) || known.shares_a_fault(found))
    });
    let (fixed, untried): (Vec<_>, Vec<_>) = gone.partition(|known| {
        known.finding.case.fault == FaultKind::None
            || known.keys.iter().any(|key| is.contains_key(key))
    });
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
    let owned = |found: Vec<&Keyed>| found.iter().map(|keyed| keyed.finding.clone()).collect();
    let compared = is
        .iter()
        .filter(|(key, _)| was.contains_key(key))
        .map(|(_, all)| all.len())
        .sum();
    let mut doubts = [doubt("old", old), doubt("new", new)].concat();
    doubts.extend((compared == 0).then(|| "the sweeps have no fault in common".into()));
    let comparison = Comparison {
        old: side(old),
        new: side(new),
        compared,
        unchanged,
        fixed: owned(fixed),
        untried: owned(untried),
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

/// A finding, with the keys of every fault that shows it.
struct Keyed<'a> {
    finding: &'a Finding,
    keys: BTreeSet<Key>,
}

impl Keyed<'_> {
    fn shares_a_fault(&self, other: &Self) -> bool {
        !self.keys.is_disjoint(&other.keys)
    }

    fn is_same(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.finding, other.finding);
        let same_place =
            ours.place.is_some() && (&ours.place, &ours.verb) == (&theirs.place, &theirs.verb);
        // What only skipping a function showed is new once a real fault shows it.
        (ours.kind, &ours.what) == (theirs.kind, &theirs.what)
            && (ours.real || !theirs.real)
            && (same_place || self.shares_a_fault(other))
    }
}

fn keyed<'a>(anchors: &Anchors, (report, sweep): Release<'a>) -> Vec<Keyed<'a>> {
    let with_keys = |finding: &'a Finding| {
        let duplicates = sweep
            .answers
            .iter()
            .filter(|a| finding.duplicates.contains(&a.case.to_string()));
        let own = anchors.key(
            &finding.case,
            finding.verb.as_deref(),
            &finding.chain.join(" "),
        );
        let keys = duplicates
            .map(|answer| anchors.key_of(answer))
            .chain([own])
            .collect();
        Keyed { finding, keys }
    };
    report.findings.iter().map(with_keys).collect()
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

/// An errno or an origin that one fault now gives, and never gave before.
fn change(anchors: &Anchors, before: &[&Answer], now: &[&Answer]) -> Option<Finding> {
    let origin = |answer: &Answer| {
        let found = anchors.find(answer.verb.as_deref(), answer.origin.split(' '));
        found.filter(|name| !name.is_empty()).map(String::from)
    };
    let aspects: [(&str, Aspect); 2] =
        [("the answer", &repeatable_answer), ("the origin", &origin)];
    aspects.into_iter().find_map(|(name, of)| {
        let known: BTreeSet<_> = before.iter().filter_map(|answer| of(answer)).collect();
        let is_new = |value: &String| !known.is_empty() && !known.contains(value);
        let (answer, value) = now.iter().find_map(|&a| Some((a, of(a).filter(is_new)?)))?;
        Some(Finding {
            kind: Kind::Changed,
            verb: answer.verb.clone(),
            site: answer.case.function().map(String::from),
            scenario: String::new(),
            real: answer.case.is_real(),
            what: format!(
                "{name} was {}, and is {value}",
                Vec::from_iter(known).join(" or ")
            ),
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

fn doubt(name: &str, (report, sweep): Release) -> Vec<String> {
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
