//! Which findings of two sweeps are the same defect.

use std::collections::{BTreeSet, HashSet};

use rdmalab_protocol::FaultKind;

use super::{
    anchor::Key,
    index::{Index, Keyed},
};
use crate::result::sweep::Finding;

#[derive(Default)]
pub(crate) struct Matched {
    /// The new ones.
    pub findings: Vec<Finding>,
    pub fixed: Vec<Finding>,
    /// Old ones, of which the new sweep made no fault.
    pub untried: Vec<Finding>,
    pub unchanged: usize,
}

/// What only skipping a function showed is new once a real fault shows it.
fn may_become(known: &Keyed, found: &Keyed) -> bool {
    known.finding.real || !found.finding.real
}

/// A finding's counterparts in the other sweep that have its place, and all their faults.
#[derive(Default)]
struct Staying<'a> {
    findings: BTreeSet<usize>,
    faults: HashSet<&'a Key>,
}

impl<'a> Staying<'a> {
    fn add(&mut self, index: usize, counterpart: &'a Keyed) {
        self.findings.insert(index);
        self.faults.extend(counterpart.faults.keys());
    }

    /// One fault can show two leaks. While either stays in its place, it is not the other renamed.
    fn is_beside(&self, other: &Keyed) -> bool {
        other.faults.keys().any(|key| self.faults.contains(key))
    }

    /// The faults of `own` that none of the counterparts has.
    fn others<'k>(&self, own: &'k Keyed) -> impl Iterator<Item = &'k Key> {
        own.faults.keys().filter(|key| !self.faults.contains(key))
    }
}

pub(crate) fn findings<'a>(old: &Index<'a>, new: &Index<'a>) -> Matched {
    let empty = |index: &Index| Vec::from_iter(index.findings.iter().map(|_| Staying::default()));
    let (mut of_old, mut of_new) = (empty(old), empty(new));
    for (n, found) in new.findings.iter().enumerate() {
        let placed = old.in_place_of(found).into_iter();
        for o in placed.filter(|&o| may_become(&old.findings[o], found)) {
            of_old[o].add(n, found);
            of_new[n].add(o, &old.findings[o]);
        }
    }

    let (mut matched, mut remaining) = (Matched::default(), HashSet::<usize>::new());
    for (found, staying) in new.findings.iter().zip(&of_new) {
        let alike = staying.others(found).flat_map(|key| old.alike(found, key));
        let moved = BTreeSet::from_iter(alike).into_iter().filter(|&o| {
            let known = &old.findings[o];
            may_become(known, found) && !staying.is_beside(known) && !of_old[o].is_beside(found)
        });
        let same: Vec<_> = staying.findings.iter().copied().chain(moved).collect();
        if same.is_empty() {
            let mut finding = found.finding.clone();
            let sharing = (found.faults.keys()).filter_map(|key| old.shown_by(key).first());
            if let Some(before) = sharing.min().map(|&o| old.findings[o].finding) {
                let (kind, headline) = (before.kind, before.headline());
                finding.text += &format!("\nbefore, this fault gave a {kind}: {headline}");
            }
            matched.findings.push(finding);
        } else {
            matched.findings.extend(new_path(&same, found, old, new));
        }
        remaining.extend(same);
    }
    matched.unchanged = new.findings.len() - matched.findings.len();

    for (_, known) in (old.findings.iter().enumerate()).filter(|(o, _)| !remaining.contains(o)) {
        let mut sharing = known.faults.keys().flat_map(|key| new.shown_by(key));
        // A new finding under the same fault may hide it.
        if sharing.any(|&n| !of_new[n].is_beside(known)) {
            continue;
        }
        // A search that did not meet a defect again does not show it to be fixed.
        let was_tried = known.finding.case.fault == FaultKind::None
            || known.faults.keys().any(|key| new.groups.contains_key(key));
        let list = if was_tried {
            &mut matched.fixed
        } else {
            &mut matched.untried
        };
        list.push(known.finding.clone());
    }
    matched
}

/// A fault that both sweeps made, and that only now shows a known finding.
fn new_path(same: &[usize], found: &Keyed, old: &Index, new: &Index) -> Option<Finding> {
    let mut changed = Vec::new();
    for (key, shows) in &found.faults {
        let Some((before, now)) = old.groups.get(key).zip(new.groups.get(key)) else {
            continue;
        };
        let known = same.iter().filter_map(|&o| old.findings[o].faults.get(key));
        let showed: HashSet<_> = known.flatten().collect();
        // Faults pair up by their order, unless the function has gained or lost some. Another
        // build may have the same faults in another order, under other names.
        let is_new = |place: &&usize| match before.len() == now.len() {
            true => {
                !showed.contains(place)
                    && (before[**place].case == now[**place].case || shows.len() > showed.len())
            }
            false => showed.is_empty(),
        };
        changed.extend(shows.iter().filter(is_new).map(|&place| now[place]));
    }
    let answer = changed.into_iter().min_by_key(|one| !one.case.is_real())?;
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
