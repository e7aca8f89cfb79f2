//! `rdmalab merge`.

use std::path::PathBuf;

use rdmalab_protocol::{Folder, Result};
use rdmalab_suites::sweep::{
    journal::{self, Journal},
    judge,
    merge::{check, join},
    save, waiver,
};

use super::summary;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rdmalab merge shard-* --out whole")]
pub struct Args {
    /// The result folders of every shard
    #[arg(required = true, value_name = "FOLDER")]
    shards: Vec<PathBuf>,
    /// Known findings, each with a reason [default: the shards' own]
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    /// Where results go [default: rdmalab-out/merge-N]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let read = |path: &'_ PathBuf| Ok((path.clone(), Journal::read(path)?));
        let mut shards: Vec<_> = self.shards.iter().map(read).collect::<Result<_>>()?;
        if self.waivers.is_some() {
            let waivers = waiver::read(self.waivers.as_deref())?;
            for (_, journal) in &mut shards {
                journal.start.waivers.clone_from(&waivers);
            }
        }
        check(&shards)?;
        let whole = join(shards.into_iter().map(|(_, journal)| journal).collect());
        let folder = Folder::choose(self.out.as_deref(), "merge")?;
        whole.write(&mut folder.observations(journal::FILE)?)?;
        let report = judge::report(&whole);
        save::save(&report, &folder)?;
        summary::print(&report, &whole.start, folder.path());
        Ok(report.verdict.exit_code())
    }
}
