//! Puts the journals of the shards of a sweep together.

use std::path::{Path, PathBuf};

use rdmalab_protocol::{Folder, Result, bad_input, read_observations};

use super::{
    entry::Entry,
    journal::{FILE, Journal},
    waiver::Waiver,
};
use crate::{factors::Factors, result::sweep::Shard, text::printable};

/// Writes the shards' journals, whole, as one journal. `waivers` replace the shards' own.
pub fn merge(
    paths: &[PathBuf],
    waivers: Option<Vec<Waiver>>,
    choose_folder: impl FnOnce() -> Result<Folder>,
) -> Result<Folder> {
    let read = |path: &PathBuf| Ok((path.clone(), Journal::read(path)?));
    let mut shards = paths.iter().map(read).collect::<Result<Vec<_>>>()?;
    for (_, journal) in &mut shards {
        journal.start.waivers = waivers.clone().unwrap_or(journal.start.waivers.clone());
    }
    check(&shards)?;
    // The folder may be a shard's own, whose files move aside as it is opened.
    let entries = paths
        .iter()
        .map(|path| read_observations::<Entry>(&path.join(FILE)))
        .collect::<Result<Vec<_>>>()?;
    let folder = choose_folder()?;
    let mut log = folder.observations(FILE)?;
    for (entries, (_, journal)) in entries.into_iter().zip(shards) {
        let start = Entry::Started(Box::new(journal.start));
        entries
            .iter()
            .chain([&start])
            .try_for_each(|entry| log.append(entry))?;
    }
    log.append(&Entry::Joined).map(|()| folder)
}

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
fn check(shards: &[(PathBuf, Journal)]) -> Result<()> {
    let refuse = |path: &Path, why: String| bad_input!("{}: {why}", path.display());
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
        return bad_input!("a shard is missing: {}", missing.join(", "));
    }
    Ok(())
}
