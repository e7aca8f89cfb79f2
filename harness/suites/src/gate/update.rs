//! What a new budget changes.

use std::collections::BTreeSet;

use super::{abilities, levels::Levels, wording::some_of};
use crate::result::{Measure, Unit};

/// The columns of [`Update::rows`].
pub const COLUMNS: [&str; 4] = ["budget", "before", "now", "note"];
/// A level that moved by a smaller share is only counted.
const LEAST_SHOWN: f64 = 0.02;

/// The differences between two budgets.
pub struct Update {
    pub rows: Vec<[String; 4]>,
    /// How many levels moved too little to have a row.
    pub slight: usize,
}

impl Update {
    /// Abilities come first, since a budget that drops one stops guarding it.
    pub fn between(old: &Levels, new: &Levels, unit: Unit) -> Self {
        let mut update = Self {
            rows: Vec::new(),
            slight: 0,
        };
        for ability in abilities::ALL {
            let [before, now] = [old, new].map(|levels| {
                let held = levels
                    .abilities
                    .iter()
                    .filter(|(_, has)| has.contains(&ability));
                BTreeSet::from_iter(held.map(|(name, _)| name.clone()))
            });
            let note = match Vec::from_iter(before.difference(&now).cloned()) {
                dropped if dropped.is_empty() => "scenarios".into(),
                dropped => format!("scenarios; no longer held in {}", some_of(&dropped)),
            };
            let row = [
                ability.label().into(),
                before.len().to_string(),
                now.len().to_string(),
                note,
            ];
            update.rows.extend((before != now).then_some(row));
        }
        for &measure in BTreeSet::from_iter(old.tracer.keys().chain(new.tracer.keys())) {
            update.compare(
                measure.label().into(),
                measure,
                [old, new].map(|levels| levels.tracer.get(&measure)),
                unit,
            );
        }
        let keys = old.added.keys().chain(new.added.keys());
        for (case, measure) in BTreeSet::from_iter(keys.map(|&(measure, case)| (case, measure))) {
            let levels = [old, new].map(|levels| levels.added.get(&(measure, case)));
            update.compare(
                format!("{case}, {}", measure.label()),
                measure,
                levels,
                unit,
            );
        }
        update
    }

    fn compare(&mut self, name: String, measure: Measure, levels: [Option<&f64>; 2], unit: Unit) {
        match levels {
            [before, now] if before == now => {}
            [Some(before), Some(now)] if (now - before).abs() < LEAST_SHOWN * before => {
                self.slight += 1
            }
            _ => {
                let [before, now] =
                    levels.map(|level| level.map_or("-".into(), |&level| measure.figure(level)));
                self.rows.push([name, before, now, measure.unit(unit)]);
            }
        }
    }

    /// How much changed, in a sentence.
    pub fn summary(&self) -> String {
        match (self.rows.len(), self.slight) {
            (0, 0) => "No level changed.".into(),
            (shown, 0) => format!("Levels that changed: {shown}."),
            (shown, slight) => format!(
                "Levels that changed: {shown}, and {slight} more by under {}%.",
                LEAST_SHOWN * 100.0
            ),
        }
    }
}
