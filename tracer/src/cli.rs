//! The command line.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use crate::janitor;
use clap::{Args, Parser, Subcommand};
use rdmalab_bpf::btf::Types;
use rdmatrace_kmod::{offline, stack::Layout};
use std::{env, path::Path};

use crate::{
    error::{Error, Result},
    host::{built_in, modules, preflight},
    options::Trace,
    plan::{Plan, show::PlanReport},
};

const EXAMPLES: &str = "Examples:
  rdmatrace                          one line for each failure, until Ctrl-C
  rdmatrace --json --metrics         JSON Lines, and counters on 127.0.0.1:9779/metrics
  rdmatrace --cgroup /system.slice/slurmstepd.scope --device mlx5_0
  rdmatrace plan                     where the probes go, and why
  rdmatrace bundle --pid 4101 > bundle.jsonl   what to send with a report
  rdmatrace check                    whether this host should be drained
  rdmatrace report records/          what failed first in each job, and on which host";

/// Says why an RDMA system call failed: which verb, where in the kernel, and what to do.
#[derive(Parser)]
#[command(name = "rdmatrace", version = env!("BUILD_VERSION"), after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    trace: Trace,
    #[command(subcommand)]
    command: Option<Command>,
}

impl Cli {
    /// Gives the exit code.
    fn run(self) -> Result<u8> {
        let done = match self.command {
            Some(Command::Check(check)) => return check.run(),
            Some(Command::Plan(plan)) => plan.run(),
            Some(Command::Bundle(bundle)) => bundle.run(),
            Some(Command::Report(report)) => report.run(),
            None => crate::run::trace(self.trace),
        };
        done.map(|()| 0)
    }
}

/// The command line's definition, for man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

#[derive(Subcommand)]
enum Command {
    /// Show which functions would be probed and which not, and why. Attaches nothing.
    Plan(ShowPlan),
    /// Gather what maintainers ask for, as the failing process sees it, with recent incidents
    Bundle(crate::bundle::Command),
    /// Read the records of many hosts, and say what failed first in each job
    Report(crate::fleet::Command),
    /// Ask the running tracer whether to drain this host. Exit 0: healthy; 1: at fault; 3: cannot tell
    Check(crate::health::check::Command),
}

#[derive(Args)]
struct ShowPlan {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// A folder to search first for module files. With --kernel, no other is searched
    #[arg(long, value_name = "FOLDER")]
    modules: Vec<PathBuf>,
    /// Plan for another kernel: its BTF, or an uncompressed image that holds it
    #[arg(long, value_name = "FILE", requires = "modules")]
    kernel: Option<PathBuf>,
    /// A driver module to plan for, though it is not loaded
    #[arg(long, value_name = "MODULE")]
    driver: Vec<String>,
}

impl ShowPlan {
    fn run(self) -> Result<()> {
        let drivers: Vec<_> = self
            .driver
            .iter()
            .map(|name| name.replace('-', "_"))
            .collect();
        let stack = match &self.kernel {
            Some(kernel) => {
                offline::read_stack(&self.modules, offline::read_types(kernel)?, &drivers)?
            }
            None => {
                preflight::btf()?;
                let (kernel, loaded) = (Types::kernel()?, modules::loaded_from(&self.modules));
                if !drivers.is_empty() {
                    offline::read_stack(&modules::folders(&self.modules), kernel, &drivers)?
                } else if loaded.is_empty() && !built_in::has_core() {
                    return Err(Error::CannotRun(
                        "no RDMA module is loaded: load a driver, or name one with --driver".into(),
                    ));
                } else {
                    let core = match built_in::has_core() {
                        true => Some(kernel),
                        false => kernel.module("ib_core").ok(),
                    };
                    let layout = core.as_ref().and_then(Layout::read);
                    modules::read_stack_or_infer(&loaded, &self.modules, layout)
                }
            }
        };
        stack.warn_of_unread();
        let shown = PlanReport::of(&stack, &Plan::of(&stack));
        let mut out = io::BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer_pretty(&mut out, &shown).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            shown.write_text(&mut out)?;
        }
        Ok(out.flush()?)
    }
}

/// Whether a program that holds the tracer, and was started under this name, should run [`main`].
pub fn answers_to(name: &Path) -> bool {
    name.ends_with("rdmatrace") || name.ends_with(janitor::NAME)
}

/// Runs the `rdmatrace` program, and returns its exit code.
pub fn main() -> ExitCode {
    let is_janitor = env::args_os()
        .next()
        .is_some_and(|name| name == janitor::NAME);
    let outcome = match is_janitor {
        true => janitor::main().map(|()| 0),
        false => Cli::parse().run(),
    };
    match outcome {
        Ok(code) => ExitCode::from(code),
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            crate::export::spool::warn(&error);
            ExitCode::from(error.exit_code())
        }
    }
}
