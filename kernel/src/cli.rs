//! The `kernel` command.

use std::path::PathBuf;

use crate::{Cache, Result, Source};

/// Build the lab kernel unless it is cached, and print its folder
#[derive(Debug, clap::Parser)]
pub struct Command {
    /// A lab build, a source tree or tarball, or a distribution's kernel .deb [default: the
    /// installed linux-source package, or else a release from kernel.org]
    #[arg(long, env = "RDMALAB_KERNEL", value_name = "PATH")]
    kernel: Option<PathBuf>,
    /// Print the key of this source and config, for a CI cache, and build nothing
    #[arg(long)]
    cache_key: bool,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let source = Source::choose(self.kernel.as_deref())?;
        let cache = Cache::from_environment()?;
        if self.cache_key {
            println!("{}", cache.key(&source)?);
        } else {
            println!("{}", cache.kernel(&source)?.folder.display());
        }
        Ok(())
    }
}
