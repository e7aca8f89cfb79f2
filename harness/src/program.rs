//! The command line.

use std::{
    env,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use rdmalab_agent::{janitor, serve, worker};
use rdmalab_lab::kernel_error;
use rdmalab_protocol::{Context, Error, Result};

use crate::{commands, manuals};

const EXAMPLES: &str = "Examples:
  rdmalab run                    score the tracer in a guest
  rdmalab gate                   check its cost against budgets
  rdmalab sweep                  fail every error path of a driver
  rdmalab repro job.log --run    reproduce a failure from its log

Exit codes: 0 passed, 1 a check failed, 2 bad input, 3 this machine cannot run it, 4 inconclusive.";

#[derive(Debug, Parser)]
#[command(name = "rdmalab", version = env!("BUILD_VERSION"), about, after_help = EXAMPLES)]
enum Command {
    Run(Box<commands::run::Command>),
    Score(commands::score::Command),
    Exec(Box<commands::exec::Command>),
    Repro(Box<commands::repro::command::Command>),
    /// Measure what a tracer adds to latency and throughput
    Bench(Box<commands::overhead::bench::Args>),
    /// Check a tracer's cost and accuracy against budgets, or against a baseline tracer
    Gate(Box<commands::overhead::gate::Args>),
    /// Fail every reachable error path of a driver, and report what leaks, crashes or hangs
    Sweep(Box<commands::sweep::command::Args>),
    /// Show what differs between the sweeps of two releases
    Compare(commands::sweep::compare::Args),
    /// Join the shards of a sweep into one result
    Merge(commands::sweep::merge::Args),
    /// Find the commit that brought in a finding
    Bisect(Box<commands::sweep::bisect::Args>),
    Report(commands::report::Command),
    Doctor(Box<commands::doctor::Command>),
    Kernel(rdmalab_kernel::cli::Command),
    /// Serve jobs over standard input and output
    #[command(hide = true)]
    Agent,
    /// Run a device model in the guest
    #[command(hide = true)]
    Firmware,
    /// Put a host back as it was, once standard input ends
    #[command(hide = true)]
    Janitor,
    /// Write man pages and shell completions under this folder
    #[command(hide = true)]
    Manuals {
        share: std::path::PathBuf,
    },
    /// Run workloads on the agent's orders
    #[command(hide = true)]
    Workload,
}

impl Command {
    fn run(self) -> Result<u8> {
        match self {
            Self::Run(command) => command.run(),
            Self::Score(command) => command.run(),
            Self::Exec(command) => command.run(),
            Self::Repro(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Gate(command) => command.run(),
            Self::Compare(command) => command.run(),
            Self::Merge(command) => command.run(),
            Self::Bisect(command) => command.run(),
            Self::Sweep(command) => command.run(),
            Self::Kernel(command) => command.run().map(|()| 0).map_err(kernel_error),
            Self::Report(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Janitor => janitor::main(),
            Self::Manuals { share } => {
                manuals::write([Self::command(), rdmatrace::command()], &share)
            }
            Self::Firmware => rdmalab_devices::serve()
                .or_cannot_run("the device model")
                .map(|()| 0),
            Self::Agent => serve::main(),
            Self::Workload => worker::main(),
        }
    }
}

/// The `rdmalab` program. Under the name `rdmatrace` it is the tracer, so that one file is enough.
pub fn main() -> ExitCode {
    let name = env::args_os().next().unwrap_or_default();
    if rdmatrace::answers_to(Path::new(&name)) {
        return rdmatrace::main();
    }
    rdmalab_protocol::set_version(env!("BUILD_VERSION"));
    env_logger::init();
    end_plainly_if_output_fails();
    ExitCode::from(Command::parse().run().unwrap_or_else(|error| {
        eprintln!("rdmalab: {}", error.to_string().trim_end());
        error.exit_code()
    }))
}

/// `println!` panics when the file behind standard output is on a full disk.
fn end_plainly_if_output_fails() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
        Some(text) if text.starts_with("failed printing to") => {
            let error = Error::CannotRun(text.into());
            // Standard error may be what failed.
            let _ = writeln!(io::stderr(), "rdmalab: {error}");
            std::process::exit(error.exit_code().into())
        }
        _ => report(panic),
    }));
}
