//! The options that every measuring command takes.

use std::{
    env,
    path::{Path, PathBuf},
};

use rdmalab_kernel::{Cache, Kernel, Source};

use crate::{
    agent::tracer::TracerCommand,
    error::{Context, Error, Result},
    result::Folder,
    target::{Machine, Provider, Target, kernel_error},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum TargetKind {
    /// A QEMU guest on this machine
    #[default]
    Lab,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Where results go [default: rdmalab-out/COMMAND-N]
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
    /// Where to run
    #[arg(long, value_enum, default_value_t)]
    pub target: TargetKind,
    /// A lab build, a source tree or tarball, or a distribution's kernel .deb [default: what
    /// `rdmalab kernel` builds]
    #[arg(long, env = "RDMALAB_KERNEL", value_name = "PATH")]
    pub kernel: Option<PathBuf>,
    /// The software driver
    #[arg(long, value_enum, default_value_t)]
    pub provider: Provider,
    /// The RDMA device [default: the provider's]
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
    /// Decides every random choice
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// The tracer's command line: split into words, not given to a shell [default: rdmatrace --json]
    #[arg(long, value_name = "COMMAND")]
    pub tracer: Option<String>,
    /// What the tracer prints once attached, if it is a tool that prints no JSON records
    #[arg(long, value_name = "REGEX", requires = "tracer")]
    pub tracer_ready: Option<String>,
}

impl Common {
    pub fn tracer(&self) -> Result<TracerCommand> {
        match &self.tracer {
            Some(text) => TracerCommand::parse(text, self.tracer_ready.as_deref()),
            None => Ok(TracerCommand::builtin(&[])),
        }
    }

    /// Builds or unpacks the kernel, unless it is cached.
    pub fn kernel(&self) -> Result<Kernel> {
        Source::choose(self.kernel.as_deref())
            .and_then(|source| Cache::from_environment()?.kernel(&source))
            .map_err(kernel_error)
    }

    pub fn boot(&self, machine: Machine) -> Result<Target> {
        self.check_device()?;
        let agent = env::current_exe().or_cannot_run("cannot find rdmalab's own program")?;
        match self.target {
            TargetKind::Lab => Target::lab(self.kernel()?, self.provider, machine, &agent),
        }
    }

    /// Call it once the input is known to be good, since it moves earlier results aside.
    pub fn folder(&self, command: &str) -> Result<Folder> {
        self.check_device()?;
        self.tracer()?;
        Source::choose(self.kernel.as_deref()).map_err(kernel_error)?;
        match &self.out {
            Some(path) => Folder::open(path),
            None => Folder::numbered(Path::new("rdmalab-out"), command),
        }
    }

    fn check_device(&self) -> Result<()> {
        let present = self.provider.device();
        match &self.device {
            Some(device) if *device != present => Err(Error::BadInput(format!(
                "the lab has no device {device}: with --provider {} it has {present}",
                self.provider
            ))),
            _ => Ok(()),
        }
    }
}
