//! Starts the peers that are more than a command line. Runs in the agent.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use rdmalab_protocol::{Context, Result, TracerCommand, cannot_run};
use serde::Deserialize;

use crate::{
    function_trace,
    system::{PROGRAMS, TRACEFS},
    undo::{Change, Undo},
};

/// ftrace's function_graph on the RDMA modules, writing to a buffer that nobody reads.
pub(crate) struct FunctionGraph {
    _changes: [Change; 2],
}

impl FunctionGraph {
    pub(crate) fn start(modules: &[String]) -> Result<Self> {
        let undo = |file, text: &str| {
            Change::note(&Undo::Write(Path::new(TRACEFS).join(file), text.into()))
        };
        let filter = undo("set_ftrace_filter", "\n")?;
        let started = Self {
            _changes: [undo("current_tracer", "nop")?, filter],
        };
        set("set_ftrace_filter", &function_trace::filter(modules))?;
        set("current_tracer", "function_graph")?;
        set("tracing_on", "1")?;
        Ok(started)
    }

    /// How many events are in the buffers or have been overwritten.
    pub(crate) fn events(&self) -> u64 {
        let cpus = fs::read_dir(format!("{TRACEFS}/per_cpu"))
            .into_iter()
            .flatten();
        let count = |line: &str| {
            let number = line
                .strip_prefix("entries: ")
                .or(line.strip_prefix("overrun: "));
            number?.parse::<u64>().ok()
        };
        cpus.filter_map(|cpu| fs::read_to_string(cpu.ok()?.path().join("stats")).ok())
            .map(|stats| stats.lines().filter_map(count).sum::<u64>())
            .sum()
    }
}

fn set(file: &str, text: &str) -> Result<()> {
    fs::write(Path::new(TRACEFS).join(file), text)
        .or_cannot_run(format_args!("cannot write {file}"))
}

#[derive(Deserialize)]
struct Plan {
    entries: Vec<String>,
    functions: Vec<Function>,
}

#[derive(Deserialize)]
struct Function {
    symbol: String,
}

/// A script that prints each error that a function of rdmatrace's plan returns.
pub(crate) fn bpftrace() -> Result<TracerCommand> {
    let plan = plan()?;
    let listing = fs::read_to_string(format!("{TRACEFS}/available_filter_functions"))
        .or_cannot_run("cannot list the traceable functions")?;
    let names: Vec<&str> = listing
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    let symbols = plan.functions.iter().map(|function| &function.symbol);
    let wanted: BTreeSet<&str> = symbols.chain(&plan.entries).map(String::as_str).collect();
    let mut hooks: Vec<&str> = names
        .into_iter()
        .filter(|name| wanted.contains(name))
        .collect();
    hooks.sort_unstable();
    // The kernel refuses a name that two functions share.
    let unique = hooks.chunk_by(|a, b| a == b).filter(|same| same.len() == 1);
    let probes: Vec<String> = unique
        .map(|same| format!("kretprobe:{}", same[0]))
        .collect();
    let script = format!(
        r#"{} /(int32)retval < 0 && (int32)retval > -4096/ {{ printf("%d %d\n", tid, retval); }}
        interval:ms:100 /!@ready/ {{ @ready = 1; printf("ready\n"); }}"#,
        probes.join(",")
    );
    let limit = format!("BPFTRACE_MAX_PROBES={}", probes.len() + 1);
    let words = ["env", &limit, "bpftrace", "-B", "line", "-e", &script];
    TracerCommand::parse(&shell_words::join(words), Some("^ready"))
}

fn plan() -> Result<Plan> {
    let output = Command::new(Path::new(PROGRAMS).join("rdmatrace"))
        .args(["plan", "--json"])
        .output();
    let output = output.or_cannot_run("cannot run rdmatrace plan")?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return cannot_run!("rdmatrace plan: {}", complaint.trim());
    }
    serde_json::from_slice(&output.stdout).or_cannot_run("cannot read rdmatrace's plan")
}
