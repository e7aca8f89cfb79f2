//! The options that every measuring command takes.

use std::{env, path::PathBuf};

use rdmalab_kernel::{Cache, Driver, Flavour, Kernel, cli::Choice};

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
    #[command(flatten)]
    pub kernel: Choice,
    /// Build the driver from this folder, such as a changed copy of drivers/infiniband/sw/rxe
    #[arg(long, value_name = "FOLDER")]
    pub driver_src: Option<PathBuf>,
    /// Use this build of the driver
    #[arg(long, value_name = "FILE.ko", conflicts_with = "driver_src")]
    pub driver_module: Option<PathBuf>,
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

    /// Builds or unpacks the kernel, and the driver, unless they are cached.
    pub fn kernel(&self) -> Result<Kernel> {
        let make = || match (self.driver()?, self.kernel.get()?) {
            (Some(driver), base) => Cache::from_environment()?.with_driver(&base, &driver),
            (None, base) => Ok(base),
        };
        make().map_err(kernel_error)
    }

    fn driver(&self) -> rdmalab_kernel::Result<Option<Driver>> {
        let module = self.provider.module();
        let source = self
            .driver_src
            .as_ref()
            .map(|path| Driver::source(path, module));
        let prebuilt = self
            .driver_module
            .as_ref()
            .map(|path| Driver::prebuilt(path, module));
        source.or(prebuilt).transpose()
    }

    /// The options that decide what a run does, where they are not the defaults.
    pub fn replay_options(&self) -> Vec<String> {
        let path = |path: &Option<PathBuf>| Some(path.as_ref()?.display().to_string());
        let options = [
            (
                "--provider",
                (self.provider != Provider::default()).then(|| self.provider.to_string()),
            ),
            ("--seed", (self.seed != 1).then(|| self.seed.to_string())),
            ("--kernel", path(&self.kernel.kernel)),
            (
                "--flavour",
                (self.kernel.flavour == Flavour::Debug).then(|| "debug".into()),
            ),
            ("--driver-src", path(&self.driver_src)),
            ("--driver-module", path(&self.driver_module)),
            ("--tracer", self.tracer.clone()),
        ];
        let given = options
            .into_iter()
            .filter_map(|(name, value)| Some([name.into(), value?]));
        given.flatten().collect()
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
        self.kernel.key().map_err(kernel_error)?;
        self.driver().map_err(kernel_error)?;
        Folder::choose(self.out.as_deref(), command)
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
