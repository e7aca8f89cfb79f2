//! Joins the journals of the shards of a sweep.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use rdmalab_protocol::{Error, Result};

use super::journal::{Journal, Tried};
use crate::{factors::Factors, result::sweep::Shard, text::printable};

fn part(journal: &Journal) -> Shard {
    journal.start.shard.unwrap_or(Shard { index: 1, count: 1 })
}

/// What must be the same in every shard.
fn terms(journal: &Journal) -> Factors {
    let start = &journal.start;
    let inapplicable = journal.plan.as_ref().map(|plan| &plan.inapplicable);
    (start.factors())
        .with("strict", &start.strict)
        .with("waivers", &start.waivers)
        .with("inapplicable", &inapplicable)
}

/// Refuses journals that are not the finished shards of one sweep.
pub fn check(shards: &[(PathBuf, Journal)]) -> Result<()> {
    let refuse =
        |path: &Path, why: String| Err(Error::BadInput(format!("{}: {why}", path.display())));
    let (first_path, first) = &shards[0];
    let count = part(first).count;
    for (position, (path, journal)) in shards.iter().enumerate() {
        let shard = part(journal);
        if !journal.is_complete() {
            return refuse(
                path,
                format!("shard {shard} is unfinished: repeat its command"),
            );
        }
        let mut foreign = terms(first).differences(&terms(journal));
        if shard.count != count {
            foreign.push(format!("it is one of {}, not of {count}", shard.count));
        }
        if !foreign.is_empty() {
            let why = printable(&foreign.join("; "));
            return refuse(
                path,
                format!("not from the same sweep as {}: {why}", first_path.display()),
            );
        }
        if shards[..position]
            .iter()
            .any(|(_, earlier)| part(earlier) == shard)
        {
            return refuse(path, format!("shard {shard} is given twice"));
        }
    }
    let is_missing = |&index: &u32| {
        !shards
            .iter()
            .any(|(_, journal)| part(journal).index == index)
    };
    let missing: Vec<_> = (1..=count)
        .filter(is_missing)
        .map(|i| format!("{i}/{count}"))
        .collect();
    if !missing.is_empty() {
        return Err(Error::BadInput(format!(
            "a shard is missing: {}",
            missing.join(", ")
        )));
    }
    Ok(())
}

/// Each shard has surveyed for itself, and has run every control.
pub fn join(mut shards: Vec<Journal>) -> Journal {
    shards.sort_by_key(|journal| part(journal).index);
    let mut whole = shards[0].clone();
    let (mut plan, mut cases) = (whole.plan.take().unwrap_or_default(), Vec::new());
    let mut surveyed = BTreeSet::new();
    whole.start.shard = None;
    whole.tried.clear();
    for journal in shards {
        whole.reached.extend(journal.reached);
        let own = journal.plan.unwrap_or_default();
        for (position, planned) in own.cases.into_iter().enumerate() {
            let name = planned.case.to_string();
            surveyed.insert(name.clone());
            let Some(tried) = journal.tried.get(&name) else {
                continue;
            };
            let known = whole.tried.entry(name).or_insert_with(|| {
                cases.push((position, planned));
                tried.clone()
            });
            add_repeat(known, tried);
        }
        for skipped in own.skipped {
            if !plan.skipped.contains(&skipped) {
                plan.skipped.push(skipped);
            }
        }
    }
    for name in surveyed.iter().filter(|n| !whole.tried.contains_key(*n)) {
        eprintln!(
            "rdmalab: not tried, since its own shard's survey did not reach it: {}",
            printable(name)
        );
    }
    cases.sort_by_key(|(position, planned)| (!planned.case.is_real(), *position));
    plan.cases = cases.into_iter().map(|(_, planned)| planned).collect();
    whole.plan = Some(plan);
    whole
}

/// What any shard's run of a control showed counts.
fn add_repeat(known: &mut Tried, repeat: &Tried) {
    for symptom in &repeat.outcome.symptoms {
        if !known.outcome.symptoms.iter().any(|s| s.is_like(symptom)) {
            known.outcome.symptoms.push(symptom.clone());
        }
    }
    let both = known
        .unconfirmed
        .take()
        .into_iter()
        .chain(repeat.unconfirmed.clone());
    known.unconfirmed = both.min_by_key(|symptom| !symptom.is_fatal());
}
