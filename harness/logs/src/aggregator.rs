//! Groups sightings into failures, in bounded memory.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use crate::{
    Consequence, Details, Diagnosis, Failure, Order, Place, Software,
    line::{Line, Time, printable},
    names::FLUSH,
    order,
    recognise::{Sighting, Weight, context::Context, request},
};

const MOST_FAILURES: usize = 256;
const MOST_WORDINGS: usize = 16;
/// Over all failures.
const MOST_RANKS: usize = 500_000;
const MOST_NOTES: usize = 20;
const FLUSHED: &str = "a work request was flushed (WR_FLUSH_ERR)";

pub struct Seen {
    pub sighting: Sighting,
    pub line: Line,
    pub file_number: u64,
    pub line_number: u64,
    pub time: Option<Time>,
    /// The text of `time`.
    pub stamp: Option<String>,
    pub process: Option<String>,
    pub is_in_bundle: bool,
}

/// A witness of a group.
#[derive(Clone, Copy)]
pub struct Slot {
    group: usize,
    witness: usize,
}

pub enum Counted {
    In(Slot),
    Consequence(&'static str),
    LeftOut,
}

/// The reports of a failure that one piece of software made in one wording.
struct Witness {
    software: Software,
    wording: String,
    count: u64,
    ranks: HashSet<u64>,
}

pub struct Group {
    pub failure: Failure,
    pub weight: Weight,
    /// What says that `failure.first` is its first report.
    pub order: Order,
    /// Only a bundle reports it, and may have it from any earlier job.
    pub is_background: bool,
    witnesses: Vec<Witness>,
}

#[derive(Default)]
pub struct Tally {
    pub diagnosis: Diagnosis,
    groups: Vec<Group>,
    consequences: BTreeMap<String, u64>,
    ranks: usize,
    notes_left_out: u64,
}

impl Tally {
    pub fn note(&mut self, text: String) {
        let notes = &mut self.diagnosis.notes;
        match (notes.contains(&text), notes.len()) {
            (true, _) => {}
            (false, MOST_NOTES..) => self.notes_left_out += 1,
            (false, _) => notes.push(text),
        }
    }

    pub fn consequence(&mut self, what: &str, count: u64) {
        match self.consequences.get_mut(what) {
            Some(total) => *total = total.saturating_add(count),
            None => drop(self.consequences.insert(what.into(), count)),
        }
    }

    /// `place` is called only for a report that is the first so far.
    pub fn add(&mut self, seen: Seen, place: impl Fn(&Seen) -> Place) -> Counted {
        let sighting = &seen.sighting;
        let count = sighting.count.unwrap_or_else(|| seen.line.repeats());
        if sighting.symptom.wc_status == Some(FLUSH) {
            self.consequence(FLUSHED, count);
            return Counted::Consequence(FLUSHED);
        }
        let software = sighting.software.unwrap_or_else(|| seen.line.software());
        let failure = || Failure {
            symptom: sighting.symptom.clone(),
            count: 0,
            ranks: 0,
            software,
            first: place(&seen),
            details: details(&seen),
            trace: sighting.trace.clone(),
        };
        let found = self.groups.iter().position(|group| group.takes(sighting));
        if found.is_none() && self.groups.len() == MOST_FAILURES {
            self.note(format!(
                "there are more than {MOST_FAILURES} kinds of failure, and the rest were left out"
            ));
            return Counted::LeftOut;
        }
        let index = found.unwrap_or_else(|| {
            self.groups.push(Group {
                failure: failure(),
                weight: sighting.weight,
                order: Order::Lines,
                is_background: true,
                witnesses: Vec::new(),
            });
            self.groups.len() - 1
        });
        let group = &mut self.groups[index];
        let here = Place {
            file_number: seen.file_number,
            line: seen.line_number,
            time: seen.time,
            ..Place::default()
        };
        let (position, basis) = order::compare(&here, &group.failure.first);
        let is_earlier = position == Some(Ordering::Less);
        let witness = group.witness(software, &sighting.wording);
        if found.is_some() && (is_earlier || group.witnesses[witness].count == 0) {
            let is_first = is_earlier && sighting.weight <= group.weight;
            group.learn(failure(), is_first || sighting.weight < group.weight);
        }
        group.weight = group.weight.min(sighting.weight);
        group.is_background &= seen.is_in_bundle;
        let slot = Slot {
            group: index,
            witness,
        };
        self.count(
            slot,
            count,
            basis,
            seen.process.as_deref().ok_or(seen.file_number),
        );
        Counted::In(slot)
    }

    /// Counts one more report like an earlier one, unless it came before the first of its failure.
    pub fn again(&mut self, slot: Slot, here: &Place, process: Option<&str>) -> bool {
        let (position, basis) = order::compare(here, &self.groups[slot.group].failure.first);
        if position == Some(Ordering::Less) {
            return false;
        }
        self.count(slot, 1, basis, process.ok_or(here.file_number));
        true
    }

    /// Without a process's name, the number of its file stands for a rank.
    fn count(&mut self, slot: Slot, count: u64, basis: Order, rank: Result<&str, u64>) {
        let group = &mut self.groups[slot.group];
        group.order = group.order.max(basis);
        let witness = &mut group.witnesses[slot.witness];
        witness.count = witness.count.saturating_add(count);
        if self.ranks < MOST_RANKS {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(rank);
            self.ranks += usize::from(witness.ranks.insert(hash));
            if self.ranks == MOST_RANKS {
                self.note(format!("only the first {MOST_RANKS} ranks were told apart"));
            }
        }
    }

    pub fn end_file(&mut self, lines: u64, context: Context) {
        let number = self.diagnosis.files;
        let own = self.groups.iter_mut().map(|group| &mut group.failure);
        for failure in
            own.filter(|failure| failure.first.file_number == number && failure.trace.is_none())
        {
            let verb = failure.symptom.verb.as_deref();
            let is_call = failure.symptom.report().is_none();
            let concerns =
                |key: &str| request::concerns(key, verb) && (is_call || key != "limit_bytes");
            failure.details.fill_from(&context.details, concerns);
        }
        for remark in context.remarks {
            self.note(remark.into());
        }
        let diagnosis = &mut self.diagnosis;
        diagnosis.kernel = diagnosis.kernel.take().or(context.kernel);
        diagnosis.files += 1;
        diagnosis.lines += lines;
    }

    pub fn finish(mut self) -> Diagnosis {
        let groups = merge_vague(std::mem::take(&mut self.groups));
        let (groups, order) = order::sort(groups);
        for group in groups {
            let (weight, failure) = (group.weight, group.into_failure());
            let verb = failure.symptom.verb.as_deref().unwrap_or_default();
            // What a failed job leaves half built cannot be taken down in order.
            let is_teardown = (verb.contains("destroy_") || verb.starts_with("dealloc_"))
                && failure
                    .symptom
                    .errno
                    .is_none_or(|errno| errno.0 == libc::EBUSY)
                && failure.trace.is_none();
            if !self.diagnosis.failures.is_empty() && (weight == Weight::Echo || is_teardown) {
                self.consequence(&failure.symptom.to_string(), failure.count);
                continue;
            }
            if failure.software == Software::Spdk && failure.symptom.errno.is_some() {
                self.note("SPDK can print an errno that an earlier call left behind".into());
            }
            self.diagnosis.failures.push(failure);
        }
        let mut diagnosis = self.diagnosis;
        diagnosis.order = order;
        let consequences = self.consequences.into_iter();
        diagnosis.consequences = consequences
            .map(|(what, count)| Consequence { what, count })
            .collect();
        if let Some(bundle) = &diagnosis.bundle {
            diagnosis.kernel = Some(printable(&bundle.host.kernel));
        }
        if self.notes_left_out > 0 {
            diagnosis
                .notes
                .push(format!("and {} more such notes", self.notes_left_out));
        }
        diagnosis
    }
}

fn details(seen: &Seen) -> Details {
    let (sighting, mut all, mut kept) = (
        &seen.sighting,
        seen.sighting.details.clone(),
        Details::default(),
    );
    if sighting.trace.is_some() {
        return all;
    }
    request::read(&seen.line, &mut all);
    kept.fill_from(&all, |key| {
        request::concerns(key, sighting.symptom.verb.as_deref())
    });
    kept
}

impl Group {
    fn takes(&self, sighting: &Sighting) -> bool {
        let is_same_origin = match (&self.failure.trace, &sighting.trace) {
            (Some(known), Some(new)) => {
                known.cause == new.cause && known.chain.first() == new.chain.first()
            }
            _ => true,
        };
        self.failure.symptom == sighting.symptom && is_same_origin
    }

    fn witness(&mut self, software: Software, wording: &str) -> usize {
        let known = self
            .witnesses
            .iter()
            .position(|one| one.software == software && one.wording == wording);
        if known.is_none() && self.witnesses.len() < MOST_WORDINGS {
            self.witnesses.push(Witness {
                software,
                wording: wording.into(),
                count: 0,
                ranks: HashSet::new(),
            });
        }
        known.unwrap_or(self.witnesses.len() - 1)
    }

    /// Takes what another report of the same failure adds.
    fn learn(&mut self, mut other: Failure, is_first: bool) {
        let known = &mut self.failure;
        if is_first {
            std::mem::swap(&mut known.first, &mut other.first);
            std::mem::swap(&mut known.details, &mut other.details);
        }
        known.details.fill_from(&other.details, |_| true);
        known.trace = known.trace.take().or(other.trace);
        known.software = known.software.min(other.software);
    }

    /// Layers, the kernel and the tracer all report the same calls, so the most that any of them saw
    /// counts. Only different libraries' reports add up.
    fn into_failure(self) -> Failure {
        let total = |of: fn(&Witness) -> u64| {
            let mut most = BTreeMap::new();
            for witness in &self.witnesses {
                let known = most.entry(witness.software).or_insert(0);
                *known = of(witness).max(*known);
            }
            let apart = [Software::Rdmatrace, Software::Kernel, Software::Other]
                .map(|software| most.remove(&software));
            let libraries = most.into_values().fold(0, u64::saturating_add);
            apart.into_iter().flatten().fold(libraries, u64::max)
        };
        Failure {
            count: total(|witness| witness.count),
            ranks: total(|witness| witness.ranks.len() as u64).max(1),
            ..self.failure
        }
    }
}

/// A report with no errno joins the one failure of its verb that has one, unless it is plainly of
/// another call: by another library, or in the very same words.
fn merge_vague(mut groups: Vec<Group>) -> Vec<Group> {
    let is_library = |software| {
        !matches!(
            software,
            Software::Rdmatrace | Software::Kernel | Software::Other
        )
    };
    let fits = |vague: &Group, full: &Group| {
        let (less, more) = (&vague.failure, &full.failure);
        let is_same_wording = |a: &Witness| {
            full.witnesses
                .iter()
                .any(|b| a.software == b.software && a.wording == b.wording)
        };
        less.symptom.errno.is_none()
            && less.symptom.mismatch.is_none()
            && less.symptom.verb.is_some()
            && less.symptom.verb == more.symptom.verb
            && more.symptom.errno.is_some()
            && full.weight <= vague.weight
            && (less.software == more.software
                || !is_library(less.software)
                || !is_library(more.software))
            && !vague.witnesses.iter().any(is_same_wording)
    };
    for index in (0..groups.len()).rev() {
        let fitting: Vec<_> = (0..groups.len())
            .filter(|&full| fits(&groups[index], &groups[full]))
            .collect();
        if let [full] = fitting[..] {
            let vague = groups.remove(index);
            let full = &mut groups[full - usize::from(full > index)];
            let is_first =
                order::compare(&vague.failure.first, &full.failure.first).0 == Some(Ordering::Less);
            full.learn(vague.failure, is_first && vague.weight == full.weight);
            full.is_background &= vague.is_background;
            full.witnesses.extend(vague.witnesses);
        }
    }
    groups
}
