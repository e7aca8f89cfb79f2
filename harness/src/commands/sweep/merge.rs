//! `rdmalab merge`.

use std::path::PathBuf;

use rdmalab_protocol::{Folder, Result};
use rdmalab_suites::sweep::{journal::Journal, merge::merge, waiver};

use super::summary;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rdmalab merge shard-* --out whole")]
pub struct Args {
    /// The result folders of every shard
    #[arg(required = true, value_name = "FOLDER")]
    shards: Vec<PathBuf>,
    /// A file of known findings that are accepted, each with a reason [default: the shards' own]
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,
    /// Where results go [default: rdmalab-out/merge-N]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let waivers = self
            .waivers
            .as_deref()
            .map(|path| waiver::read(Some(path)))
            .transpose()?;
        let folder = merge(&self.shards, waivers, || {
            Folder::choose(self.out.as_deref(), "merge")
        })?;
        summary::conclude(&Journal::read(folder.path())?, &Ok(()), &folder)
    }
}
