//! Chooses the next generated case. All that it knows comes from the journal, so it goes on after any end.

use std::collections::HashSet;

use fastrand::Rng;
use rdmalab_protocol::{
    FaultKind,
    sweep::{Case, Planned, Script, ScriptStep, digest},
};

use super::{generate, shrink};
use crate::sweep::{
    entry::{Batch, Entry, Role},
    journal::Journal,
    order,
    symptom::Symptom,
};

/// A batch of sequences is written from what all earlier batches covered, so the order in which
/// guests finish changes no choice.
const SEQUENCES_IN_BATCH: usize = 32;
const RACES_IN_BATCH: usize = 16;
/// Shrinking may go on after the search, until this multiple of its time has passed, and a minute.
const SHRINKING_ENDS: f64 = 1.5;

/// What to do next.
pub enum Move {
    Try(Box<Planned>, Role),
    /// Add this to the journal, and ask again.
    Record(Entry),
    /// Ask again once another guest's case has ended.
    Wait,
    Done,
}

/// What has been learnt from the generated cases.
#[derive(Default)]
pub struct Search {
    /// How many of the journal's generated cases this has taken in.
    absorbed: usize,
    covered: HashSet<u32>,
    /// The sequences that first reached some place in the driver's code.
    corpus: Vec<Vec<ScriptStep>>,
    known: Vec<Symptom>,
    /// The first script that showed each symptom, until it is as short as it gets.
    shrinking: Vec<(Script, Symptom)>,
}

impl Search {
    /// `seconds` is the time that the search has taken. `is_free` says whether nobody is running a case.
    pub fn next(
        &mut self,
        journal: &Journal,
        seconds: f64,
        is_free: impl Fn(&Case) -> bool,
    ) -> Move {
        if journal.has_searched() {
            return Move::Done;
        }
        self.absorb(journal);
        let limit = journal.start.minutes * 60.0;
        let may_shrink = seconds < limit * SHRINKING_ENDS + 60.0;
        let mut smaller = Vec::new();
        self.shrinking.retain(|(script, symptom)| {
            let shows = |script: &Script| {
                let tried = journal.of(&Case::scripted(script.clone()))?;
                Some(tried.outcome.symptoms.iter().any(|it| it.is_like(symptom)))
            };
            let next = may_shrink.then(|| shrink::next(script, shows)).flatten();
            smaller.extend(
                next.clone()
                    .map(|script| Planned::from(Case::scripted(script))),
            );
            next.is_some()
        });
        let waiting = &journal.generated[self.absorbed..];
        if let Some((planned, role)) =
            order::untraced(journal, smaller.iter().chain(waiting), is_free)
        {
            return Move::Try(planned.clone().into(), role);
        }
        // Each kind gets one batch, however short the time.
        let kinds = FaultKind::GENERATED
            .into_iter()
            .filter(|kind| journal.start.identity.kinds.has(kind));
        let spent = kinds.map(|kind| (kind, time_spent(journal, kind, seconds)));
        let due = spent.filter(|(_, spent)| seconds < limit || spent.is_none());
        match due.min_by(|a, b| a.1.unwrap_or(-1.0).total_cmp(&b.1.unwrap_or(-1.0))) {
            _ if !waiting.is_empty() => Move::Wait,
            Some((kind, _)) => Move::Record(Entry::Generated(
                Batch { kind, seconds },
                self.batch(journal, kind),
            )),
            None if smaller.is_empty() => Move::Record(Entry::Searched),
            None => Move::Wait,
        }
    }

    fn absorb(&mut self, journal: &Journal) {
        while let Some(tried) = journal
            .generated
            .get(self.absorbed)
            .and_then(|planned| journal.of(&planned.case))
        {
            self.absorbed += 1;
            let (script, known) = (
                tried.case.script.clone().unwrap_or_default(),
                self.covered.len(),
            );
            self.covered.extend(
                journal
                    .covered
                    .get(&tried.case.to_string())
                    .into_iter()
                    .flatten(),
            );
            // What grew from a sequence that crashes would only crash again.
            if self.covered.len() > known && tried.outcome.is_safe() {
                self.corpus.push(script.calls.clone());
            }
            for symptom in journal.defects(&tried.case, &tried.outcome) {
                if !self.known.iter().any(|known| known.is_like(symptom)) {
                    self.known.push(symptom.clone());
                    self.shrinking.push((script.clone(), symptom.clone()));
                }
            }
        }
    }

    /// Each shard has random choices of its own, and its share of the pairs.
    fn batch(&self, journal: &Journal, kind: FaultKind) -> Vec<Script> {
        let (seed, number) = (
            journal.start.seed,
            journal.batches.iter().filter(|it| it.kind == kind).count(),
        );
        let (shard, shards) = journal
            .start
            .shard
            .map_or((0, 1), |it| (it.index as usize - 1, it.count as usize));
        let random = &mut Rng::with_seed(digest(&format!("{seed} {shard} {kind} {number}")));
        if kind == FaultKind::Race {
            let pairs = generate::pairs(&mut Rng::with_seed(seed));
            let own = pairs
                .iter()
                .cycle()
                .skip(shard)
                .step_by(shards)
                .skip(number * RACES_IN_BATCH);
            return own
                .take(RACES_IN_BATCH)
                .map(|&pair| generate::race(random, pair))
                .collect();
        }
        let sequence = |_| {
            let start = random.choice(&self.corpus).filter(|_| random.bool());
            generate::sequence(random, start.map_or(&[], Vec::as_slice))
        };
        (0..SEQUENCES_IN_BATCH).map(sequence).collect()
    }
}

/// The seconds that the batches of one kind have taken, if it has had any.
fn time_spent(journal: &Journal, kind: FaultKind, seconds: f64) -> Option<f64> {
    let ends = journal
        .batches
        .iter()
        .skip(1)
        .map(|next| next.seconds)
        .chain([seconds]);
    let own = journal
        .batches
        .iter()
        .zip(ends)
        .filter(|(batch, _)| batch.kind == kind);
    own.map(|(batch, end)| end - batch.seconds)
        .reduce(|a, b| a + b)
}
