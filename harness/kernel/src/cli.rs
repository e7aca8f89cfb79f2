//! The `kernel` command.

use std::path::PathBuf;

use crate::{Cache, Flavour, Kernel, Result, Source};

/// The options that choose a kernel.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "kernel_choice")]
pub struct Choice {
    /// A lab build, a source tree or tarball, a distribution's kernel .deb, a folder of .deb or
    /// .rpm packages, or debian:SUITE/SERIES such as debian:bookworm/6.12 [default: the
    /// lab's own, built from the installed linux-source package or a release from kernel.org; while
    /// that is not cached and debian:bookworm/6.12 is, commands that boot a guest use the latter]
    #[arg(long, env = "RDMALAB_KERNEL", value_name = "PATH")]
    pub kernel: Option<PathBuf>,
    /// The config that a kernel's source is built with
    #[arg(long, value_enum, default_value_t)]
    pub flavour: Flavour,
}

impl Choice {
    /// Returns the chosen kernel's cache key, and builds nothing.
    pub fn key(&self) -> Result<String> {
        let source = Source::choose(self.kernel.as_deref())?;
        Cache::from_environment()?.key(&source, self.flavour)
    }

    /// Returns the chosen kernel, and builds or unpacks it first unless it is cached.
    pub fn get(&self) -> Result<Kernel> {
        let source = Source::choose(self.kernel.as_deref())?;
        Cache::from_environment()?.kernel(&source, self.flavour)
    }
}

/// Build the lab kernel unless it is cached, and print its folder
#[derive(Debug, clap::Parser)]
#[command(
    after_help = "Examples:\n  rdmalab kernel --flavour debug\n  rdmalab kernel --kernel linux-6.12.tar.xz\n  rdmalab kernel --kernel debian:bookworm/6.12"
)]
pub struct Command {
    #[command(flatten)]
    choice: Choice,
    /// Print the key of this source and config, for a CI cache, and build nothing
    #[arg(long)]
    cache_key: bool,
}

impl Command {
    /// Prints the kernel's folder or its cache key.
    pub fn run(self) -> Result<()> {
        if self.cache_key {
            println!("{}", self.choice.key()?);
        } else {
            println!("{}", self.choice.get()?.folder.display());
        }
        Ok(())
    }
}
