//! The command line.

pub mod common;
mod exec;
mod keyboard;
pub mod progress;
pub mod table;

use std::{env, ffi::OsString, path::Path, process::ExitCode};

use clap::Parser;

use crate::{
    accuracy, agent, error::Result, overhead, repro, sweep, target::kernel_error, workload,
};

const EXIT_CODES: &str = "Exit codes: 0 passed, 1 a check failed, 2 bad input, \
                          3 this machine cannot run it, 4 inconclusive.";

#[derive(Debug, Parser)]
#[command(name = "rdmalab", version, about, after_help = EXIT_CODES)]
enum Command {
    #[command(flatten)]
    Accuracy(accuracy::Command),
    Exec(Box<exec::Command>),
    Repro(Box<repro::Command>),
    #[command(flatten)]
    Overhead(overhead::Command),
    #[command(flatten)]
    Sweep(sweep::Command),
    Kernel(rdmalab_kernel::cli::Command),
    /// Serve jobs over standard input and output
    #[command(hide = true)]
    Agent,
    /// Be one process of a workload
    #[command(hide = true, disable_help_flag = true)]
    Workload {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

impl Command {
    fn run(self) -> Result<u8> {
        match self {
            Self::Accuracy(command) => command.run(),
            Self::Exec(command) => command.run(),
            Self::Repro(command) => command.run(),
            Self::Overhead(command) => command.run(),
            Self::Sweep(command) => command.run(),
            Self::Kernel(command) => command.run().map(|()| 0).map_err(kernel_error),
            Self::Agent => agent::main(),
            Self::Workload { arguments } => workload::main(arguments),
        }
    }
}

/// The `rdmalab` program. Under the name `rdmatrace` it is the tracer, so that one file is enough.
pub fn main() -> ExitCode {
    let name = env::args_os().next().unwrap_or_default();
    if Path::new(&name).ends_with("rdmatrace") {
        return rdmatrace::main();
    }
    ExitCode::from(Command::parse().run().unwrap_or_else(|error| {
        eprintln!("rdmalab: {}", error.to_string().trim_end());
        error.exit_code()
    }))
}
