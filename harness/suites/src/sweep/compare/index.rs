//! One sweep's answers and findings, arranged for look-up.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rdmalab_protocol::kernel_log::Kind;

use super::anchor::{Anchors, Key};
use crate::result::{
    Report,
    sweep::{Answer, Finding, Sweep},
};

pub(crate) type Release<'a> = (&'a Report, &'a Sweep);

/// A finding, with the faults that show it: for each key, their places in its group of answers.
pub(crate) struct Keyed<'a> {
    pub finding: &'a Finding,
    pub faults: BTreeMap<Key, BTreeSet<usize>>,
}

/// What a finding is known by, beside its kind and its words.
#[derive(PartialEq, Eq, Hash)]
enum Mark<'a> {
    /// A finding's place and verb.
    Place(&'a str, Option<&'a str>),
    /// One of its faults, and whether it has a place.
    Fault(Key, bool),
}

pub(crate) struct Index<'a> {
    pub groups: BTreeMap<Key, Vec<&'a Answer>>,
    pub findings: Vec<Keyed<'a>>,
    by_key: HashMap<Key, Vec<usize>>,
    by_mark: HashMap<(Kind, &'a str, Mark<'a>), Vec<usize>>,
}

impl<'a> Keyed<'a> {
    /// A finding with no place is known only by its faults.
    fn marks(&self) -> Vec<Mark<'a>> {
        match &self.finding.place {
            Some(place) => vec![Mark::Place(place, self.finding.verb.as_deref())],
            None => self.fault_marks(false).collect(),
        }
    }

    fn fault_marks(&self, has_place: bool) -> impl Iterator<Item = Mark<'a>> {
        (self.faults.keys()).map(move |key| Mark::Fault(key.clone(), has_place))
    }
}

impl<'a> Index<'a> {
    pub(crate) fn new(anchors: &Anchors, (report, sweep): Release<'a>) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for answer in &sweep.answers {
            let key = anchors.key_of(answer);
            let group = groups.entry(key.clone()).or_default();
            (by_name.entry(answer.case.to_string()).or_default()).push((key, group.len()));
            group.push(answer);
        }
        let keyed = |finding: &'a Finding| {
            let (case, chain) = (&finding.case, finding.chain.join(" "));
            let own = anchors.key(case, finding.verb.as_deref(), &chain);
            let (mut faults, name) = (BTreeMap::from([(own, BTreeSet::new())]), case.to_string());
            let names = finding.duplicates.iter().chain([&name]);
            for (key, place) in names.filter_map(|name| by_name.get(name)).flatten() {
                faults.entry(key.clone()).or_default().insert(*place);
            }
            Keyed { finding, faults }
        };
        let findings: Vec<_> = report.findings.iter().map(keyed).collect();
        let (mut by_key, mut by_mark) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, keyed) in findings.iter().enumerate() {
            let Finding {
                kind, what, place, ..
            } = keyed.finding;
            let by_fault = keyed.fault_marks(true).filter(|_| place.is_some());
            for mark in keyed.marks().into_iter().chain(by_fault) {
                by_mark
                    .entry((*kind, &**what, mark))
                    .or_default()
                    .push(index);
            }
            for key in keyed.faults.keys() {
                by_key.entry(key.clone()).or_default().push(index);
            }
        }
        Self {
            groups,
            findings,
            by_key,
            by_mark,
        }
    }

    /// The findings that this fault shows, in order.
    pub(crate) fn shown_by(&self, key: &Key) -> &[usize] {
        self.by_key.get(key).map_or(&[], Vec::as_slice)
    }

    /// The findings that say what `other` says, in the same place.
    pub(crate) fn in_place_of(&self, other: &Keyed<'a>) -> BTreeSet<usize> {
        self.marked(other, other.marks())
    }

    /// The findings that say what `other` says under this fault, in any place.
    pub(crate) fn alike(&self, other: &Keyed<'a>, key: &Key) -> BTreeSet<usize> {
        self.marked(
            other,
            [true, false].map(|has_place| Mark::Fault(key.clone(), has_place)),
        )
    }

    fn marked(
        &self,
        other: &Keyed<'a>,
        marks: impl IntoIterator<Item = Mark<'a>>,
    ) -> BTreeSet<usize> {
        let Finding { kind, what, .. } = other.finding;
        let find = |mark| self.by_mark.get(&(*kind, &**what, mark));
        marks
            .into_iter()
            .filter_map(find)
            .flatten()
            .copied()
            .collect()
    }
}
