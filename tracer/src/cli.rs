//! The command line.

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
};

use bytemuck::Zeroable;
use clap::{Args, Parser, Subcommand, ValueEnum};
use rdmalab_bpf::{
    btf::Types,
    trace::records::{MAX_FILTERS, filters},
};

use crate::{
    error::{Error, Result},
    export::{Format, metrics},
    host::{cgroup, modules, preflight},
    plan::{Plan, offline, show::Shown},
};

const EXAMPLES: &str = "Examples:
  rdmatrace                          one line for each failure, until Ctrl-C
  rdmatrace --json --metrics         JSON Lines, and counters on 127.0.0.1:9779/metrics
  rdmatrace --cgroup /system.slice/slurmstepd.scope --device mlx5_0
  rdmatrace plan                     where the probes go, and why
  rdmatrace bundle --pid 4101 > bundle.jsonl   what to send with a report";

/// Says why an RDMA system call failed: which verb, where in the kernel, and what to do.
#[derive(Parser)]
#[command(name = "rdmatrace", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    trace: Trace,
    #[command(subcommand)]
    command: Option<Command>,
}

/// The command line's definition, for man pages and completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

#[derive(Subcommand)]
enum Command {
    /// Show each function kept or dropped, and why. Attaches nothing.
    Plan(ShowPlan),
    /// Gather what maintainers ask for, as the failing process sees it, with recent incidents
    Bundle(crate::bundle::Command),
}

#[derive(Args)]
pub struct Trace {
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Also print the failures that libraries provoke on purpose (JSON always has them, marked)
    #[arg(long)]
    benign: bool,
    /// Serve OpenMetrics at /metrics; a bare port is on loopback
    #[arg(long, value_name = "[ADDRESS:]PORT", num_args = 0..=1, default_missing_value = "9779", value_parser = metrics::parse_address)]
    pub metrics: Option<SocketAddr>,
    /// Look here first for the files of loaded modules
    #[arg(long, value_name = "FOLDER")]
    pub modules: Vec<PathBuf>,
    #[command(flatten)]
    pub hooking: Hooking,
    #[command(flatten)]
    pub filters: Filters,
}

#[derive(Args)]
pub struct Hooking {
    /// Keep a ledger of each process's objects and check it against the kernel; every call then costs more
    #[arg(long)]
    pub ledger: bool,
    /// Add a return hook; as fexit, it keeps the function's module from unloading
    #[arg(long, value_name = "FUNCTION", value_parser = parse_function)]
    pub hook: Vec<String>,
    /// Leave the probes defined, though disarmed, so that the next start takes a fraction of the time
    #[arg(long, env = "RDMATRACE_KEEP_PROBES", value_parser = clap::builder::FalseyValueParser::new())]
    pub keep_probes: bool,
    /// What to probe
    #[arg(long, value_enum, default_value_t = Probes::Branches, help_heading = "For comparison")]
    pub probes: Probes,
    /// The kind of return hook
    #[arg(long, value_enum, default_value_t = ReturnHook::Fexit, help_heading = "For comparison")]
    pub returns: ReturnHook,
    /// Which returns a return hook exports
    #[arg(long, value_enum, default_value_t = Export::Errors, help_heading = "For comparison")]
    pub export: Export,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Probes {
    /// The return of every function of the RDMA modules
    All,
    /// The return of every function that can fail a verb
    Fallible,
    /// The branches that only a failure takes
    Branches,
    /// Nothing but the system calls, so every origin is the entry function
    None,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReturnHook {
    /// fexit, or a kretprobe where there is no BTF
    Fexit,
    Kretprobe,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Export {
    All,
    Errors,
}

#[derive(Args)]
#[command(next_help_heading = "Filters (each may be repeated; a call must pass every kind given)")]
pub struct Filters {
    /// Only this RDMA device
    #[arg(long, value_name = "NAME")]
    device: Vec<String>,
    /// Only this process
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pid: Vec<u32>,
    /// Only threads of this name; together with --pid, either will do
    #[arg(long, value_name = "NAME")]
    comm: Vec<String>,
    /// Only this cgroup and those below it
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
}

#[derive(Args)]
struct ShowPlan {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Look here first for module files; with --kernel, only here
    #[arg(long, value_name = "FOLDER")]
    modules: Vec<PathBuf>,
    /// Plan for another kernel: its BTF, or an uncompressed image that holds it
    #[arg(long, value_name = "FILE", requires = "modules")]
    kernel: Option<PathBuf>,
    /// A driver module to plan for, though it is not loaded
    #[arg(long, value_name = "MODULE")]
    driver: Vec<String>,
}

/// The name goes into a tracefs command, so it must be nothing but a name.
fn parse_function(text: &str) -> Result<String, &'static str> {
    let is_name = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter));
    if is_name {
        Ok(text.to_owned())
    } else {
        Err("not a function's name")
    }
}

impl Trace {
    pub fn format(&self) -> Format {
        if self.json {
            Format::Json
        } else {
            Format::Text {
                show_benign: self.benign,
            }
        }
    }
}

impl Hooking {
    pub fn hooks_returns(&self) -> bool {
        !self.hook.is_empty() || matches!(self.probes, Probes::All | Probes::Fallible)
    }
}

impl Filters {
    pub fn for_kernel(&self) -> Result<filters> {
        let counts = [
            self.device.len(),
            self.pid.len(),
            self.comm.len(),
            self.cgroup.len(),
        ];
        if counts.iter().any(|&count| count > MAX_FILTERS as usize) {
            return Err(Error::BadInput(format!(
                "each filter can be given at most {MAX_FILTERS} times"
            )));
        }
        if self.device.iter().chain(&self.comm).any(String::is_empty) {
            return Err(Error::BadInput("a filter's name is empty".into()));
        }
        // The kernel cuts names short in the same way.
        let copy = |to: &mut [u8], name: &String| {
            let length = name.len().min(to.len() - 1);
            to[..length].copy_from_slice(&name.as_bytes()[..length]);
        };
        let mut wanted = filters::zeroed();
        wanted
            .devices
            .iter_mut()
            .zip(&self.device)
            .for_each(|(to, name)| copy(to, name));
        wanted
            .comms
            .iter_mut()
            .zip(&self.comm)
            .for_each(|(to, name)| copy(to, name));
        wanted.pids[..self.pid.len()].copy_from_slice(&self.pid);
        for (index, path) in self.cgroup.iter().enumerate() {
            let found = cgroup::identify(path)
                .map_err(|error| Error::BadInput(format!("no cgroup {}: {error}", path.display())));
            (wanted.cgroups[index], wanted.cgroup_levels[index]) = found?;
        }
        Ok(wanted)
    }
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
                let (kernel, loaded) = (Types::kernel()?, modules::loaded());
                if !drivers.is_empty() {
                    offline::read_stack(&modules::folders(&self.modules), kernel, &drivers)?
                } else if loaded.is_empty() {
                    return Err(Error::CannotRun(
                        "no RDMA module is loaded: load a driver, or name one with --driver".into(),
                    ));
                } else {
                    modules::read_stack(
                        &loaded,
                        &self.modules,
                        modules::layout(&modules::core_types(&kernel, "ib_core")?)?,
                    )
                }
            }
        };
        stack.warn_of_unread();
        let shown = Shown::of(&stack, &Plan::of(&stack));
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

/// The `rdmatrace` program.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        Some(Command::Plan(plan)) => plan.run(),
        Some(Command::Bundle(bundle)) => bundle.run(),
        None => crate::run::trace(cli.trace),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rdmatrace: {error}");
            ExitCode::from(error.exit_code())
        }
    }
}
