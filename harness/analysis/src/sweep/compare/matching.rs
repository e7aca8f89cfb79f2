//! Which findings of two sweeps are the same defect.

use std::collections::BTreeSet;

use rdmalab_protocol::sweep::FaultKind;

use super::{
    anchor::{Anchors, Groups, Key, Release},
    pairing::changes,
};
use crate::result::sweep::{Answer, Finding};

pub struct Matched {
    /// The new ones.
    pub findings: Vec<Finding>,
    pub fixed: Vec<Finding>,
    /// Old ones, of which the new sweep made no fault.
    pub untried: Vec<Finding>,
    pub unchanged: usize,
}

pub fn findings(
    anchors: &Anchors,
    (old, was): (Release, &Groups),
    (new, is): (Release, &Groups),
) -> Matched {
    let (old, new) = (keyed(anchors, old), keyed(anchors, new));
    // One fault can show two leaks. While either stays in its place, it is not the other renamed.
    let is_beside = |known: &Keyed, found: &Keyed| {
        (old.iter()).any(|other| other.stays_as(found) && other.shares_a_fault(known))
    };
    let is_same = |known: &Keyed, found: &Keyed| {
        let stays = |other: &Keyed| known.stays_as(other) && other.shares_a_fault(found);
        let has_moved = known.is_like(found)
            && known.shares_a_fault(found)
            && !is_beside(known, found)
            && !new.iter().any(stays);
        known.stays_as(found) || has_moved
    };
    let mut findings = Vec::new();
    for found in &new {
        let same: Vec<_> = old.iter().filter(|known| is_same(known, found)).collect();
        if !same.is_empty() {
            findings.extend(new_path(&same, found, was, is));
            continue;
        }
        let mut finding = found.finding.clone();
        if let Some(before) = old.iter().find(|known| known.shares_a_fault(found)) {
            let (kind, headline) = (before.finding.kind, before.finding.headline());
            finding.text += &format!("\nbefore, this fault gave a {kind}: {headline}");
        }
        findings.push(finding);
    }
    let gone = old.iter().filter(|known| {
        let may_hide = |found: &Keyed| known.shares_a_fault(found) && !is_beside(known, found);
        !(new.iter()).any(|found| is_same(known, found) || may_hide(found))
    });
    let (fixed, untried): (Vec<_>, Vec<_>) = gone.partition(|known| {
        known.finding.case.fault == FaultKind::None
            || known.keys.iter().any(|key| is.contains_key(key))
    });
    let plain = |all: Vec<&Keyed>| all.iter().map(|known| known.finding.clone()).collect();
    Matched {
        unchanged: new.len() - findings.len(),
        findings,
        fixed: plain(fixed),
        untried: plain(untried),
    }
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

    fn is_like(&self, later: &Self) -> bool {
        let (ours, theirs) = (self.finding, later.finding);
        // What only skipping a function showed is new once a real fault shows it.
        (ours.kind, &ours.what) == (theirs.kind, &theirs.what) && (ours.real || !theirs.real)
    }

    /// A finding with no place is known only by its faults.
    fn stays_as(&self, later: &Self) -> bool {
        let (ours, theirs) = (self.finding, later.finding);
        let is_there = match ours.place {
            Some(_) => ours.verb == theirs.verb,
            None => self.shares_a_fault(later),
        };
        self.is_like(later) && ours.place == theirs.place && is_there
    }
}

fn keyed<'a>(anchors: &Anchors, (report, sweep): Release<'a>) -> Vec<Keyed<'a>> {
    let with_keys = |finding: &'a Finding| {
        let answers = sweep.answers.iter().filter(|a| finding.has(&a.case));
        let own = anchors.key(
            &finding.case,
            finding.verb.as_deref(),
            &finding.chain.join(" "),
        );
        let keys = answers
            .map(|answer| anchors.key_of(answer))
            .chain([own])
            .collect();
        Keyed { finding, keys }
    };
    report.findings.iter().map(with_keys).collect()
}

/// A fault that both sweeps made, and that only now shows a known finding.
fn new_path(known: &[&Keyed], found: &Keyed, was: &Groups, is: &Groups) -> Option<Finding> {
    let showed = |a: &Answer| Some(known.iter().any(|k| k.finding.has(&a.case)).to_string());
    let shows = |a: &Answer| Some(found.finding.has(&a.case).to_string());
    let both = found
        .keys
        .iter()
        .filter_map(|key| was.get(key).zip(is.get(key)));
    let changed = both.flat_map(|(before, now)| changes((before, &showed), (now, &shows)));
    let answer = (changed.map(|(answer, ..)| answer))
        .filter(|answer| found.finding.has(&answer.case))
        .min_by_key(|answer| !answer.case.is_real())?;
    Some(Finding {
        site: answer.case.function().map(String::from),
        real: answer.case.is_real(),
        text: format!(
            "{}\nbefore, only other faults showed this",
            found.finding.text
        ),
        case: answer.case.clone(),
        chain: answer.chain.split(' ').map(String::from).collect(),
        duplicates: Vec::new(),
        ..found.finding.clone()
    })
}
