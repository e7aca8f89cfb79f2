//! `rdmalab merge`.

use std::path::{Path, PathBuf};

use super::{
    journal::{self, Journal},
    judge,
    report::Shard,
    summary, waiver,
};
use crate::{
    error::{Error, Result},
    result::Folder,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rdmalab merge shard-* --out whole")]
pub struct Args {
    /// The result folders of every shard
    #[arg(required = true, value_name = "FOLDER")]
    shards: Vec<PathBuf>,
    /// Known findings, each with a reason [default: the first shard's]
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    /// Where results go [default: rdmalab-out/merge-N]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let read = |path: &'_ PathBuf| Ok((path.clone(), Journal::read(path)?));
        let mut whole = join(self.shards.iter().map(read).collect::<Result<_>>()?)?;
        if self.waivers.is_some() {
            whole.start.waivers = waiver::read(self.waivers.as_deref())?;
        }
        let folder = Folder::choose(self.out.as_deref(), "merge")?;
        whole.write(&mut folder.observations(journal::FILE)?)?;
        let report = judge::report(&whole);
        judge::save(&report, &folder)?;
        summary::print(&report, &whole.start, folder.path());
        Ok(report.verdict.exit_code())
    }
}

fn join(mut shards: Vec<(PathBuf, Journal)>) -> Result<Journal> {
    let part = |journal: &Journal| journal.start.shard.unwrap_or(Shard { index: 1, count: 1 });
    let refuse =
        |path: &Path, why: String| Err(Error::BadInput(format!("{}: {why}", path.display())));
    let (first_path, first) = shards[0].clone();
    let count = part(&first).count;
    for (position, (path, journal)) in shards.iter().enumerate() {
        let shard = part(journal);
        let foreign = first.start.identity.difference(&journal.start.identity);
        let split =
            (shard.count != count).then(|| format!("it is one of {}, not of {count}", shard.count));
        if let Some(why) = foreign.or(split) {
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
        if !journal.is_complete() {
            return refuse(
                path,
                format!("shard {shard} is unfinished: repeat its command"),
            );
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

    shards.sort_by_key(|(_, journal)| part(journal).index);
    let mut whole = shards[0].1.clone();
    let mut cases = Vec::new();
    whole.start.shard = None;
    whole.tried.clear();
    for (_, journal) in &shards {
        let all = journal.plan.iter().flat_map(|plan| &plan.cases);
        for (position, planned) in all.enumerate() {
            let name = planned.case.to_string();
            // Of a control that every shard ran, the first that shows something counts.
            let is_news = whole
                .tried
                .get(&name)
                .is_none_or(|known| known.outcome.symptoms.is_empty());
            if let Some(tried) = journal.tried.get(&name).filter(|_| is_news)
                && whole.tried.insert(name, tried.clone()).is_none()
            {
                cases.push((position, planned.clone()));
            }
        }
    }
    cases.sort_by_key(|(position, planned)| (!planned.case.is_real(), *position));
    if let Some(plan) = &mut whole.plan {
        plan.cases = cases.into_iter().map(|(_, planned)| planned).collect();
    }
    Ok(whole)
}
