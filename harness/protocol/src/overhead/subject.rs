//! Tracers to measure: the one under test, its peers, and its own slower modes.

use serde::{Deserialize, Serialize};

use crate::{
    bad_input,
    error::{Context, Result},
    tracer::TracerCommand,
};

/// In a peer's command, stands for the id of the measuring process.
pub const PID: &str = "{pid}";

/// The peers that `--peers` knows.
pub const PEERS: [&str; 4] = ["function_graph", "bpftrace", "strace", "trace_everything"];

/// From tracing everything towards the default, adding one optimisation at a time: the name, then
/// `--probes`, `--returns` and `--export`. The last is the floor: it finds no origins.
const LADDER: [[&str; 4]; 6] = [
    ["trace_everything", "all", "kretprobe", "all"],
    ["pruned", "fallible", "kretprobe", "all"],
    ["pruned_fexit", "fallible", "fexit", "all"],
    ["pruned_fexit_errors", "fallible", "fexit", "errors"],
    ["errors_only", "errors", "fexit", "errors"],
    ["entries_only", "none", "fexit", "errors"],
];

/// A tracer to measure, and its name in the results.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    pub name: String,
    pub how: How,
    /// A peer that cannot run is reported, and the run goes on.
    pub is_peer: bool,
}

/// How the agent starts a subject.
#[derive(Clone, Serialize, Deserialize)]
pub enum How {
    Command(TracerCommand),
    FunctionGraph,
    /// Return probes on the functions of rdmatrace's plan.
    Bpftrace,
}

impl Subject {
    /// The tracer under test, named after its program.
    pub fn under_test(command: TracerCommand) -> Self {
        Self::named(command.name(), command.clone())
    }

    /// A tracer under test with this name.
    pub fn named(name: &str, command: TracerCommand) -> Self {
        Self {
            name: name.to_owned(),
            how: How::Command(command),
            is_peer: false,
        }
    }

    fn peer(name: &str, how: How) -> Self {
        Self {
            name: name.to_owned(),
            how,
            is_peer: true,
        }
    }

    /// One of [`PEERS`].
    pub fn builtin_peer(name: &str) -> Result<Self> {
        let how = match name {
            "function_graph" => How::FunctionGraph,
            "bpftrace" => How::Bpftrace,
            "strace" => {
                let text = format!("strace -Z -f -p {PID} -o /dev/stdout");
                How::Command(TracerCommand::parse(&text, Some("attached"))?)
            }
            _ => {
                let rung = Self::ladder().find(|rung| rung.name == name);
                return rung.or_bad_input(format!("unknown peer {name:?}"));
            }
        };
        Ok(Self::peer(name, how))
    }

    /// rdmatrace with its optimisations switched on one by one.
    pub fn ladder() -> impl Iterator<Item = Self> {
        LADDER.into_iter().map(|[name, probes, returns, export]| {
            let flags = ["--probes", probes, "--returns", returns, "--export", export];
            Self::peer(name, How::Command(TracerCommand::builtin(&flags)))
        })
    }

    /// From each `NAME=COMMAND`, with the `NAME=REGEX` that says when it is ready, if there is one.
    pub fn custom_peers(commands: &[String], ready: &[String]) -> Result<Vec<Self>> {
        let commands = assignments(commands, "--peer takes NAME=COMMAND")?;
        let ready = assignments(ready, "--peer-ready takes NAME=REGEX")?;
        let is_peer = |name| commands.iter().any(|(peer, _)| *peer == name);
        if let Some((name, _)) = ready.iter().find(|(name, _)| !is_peer(*name)) {
            return bad_input!("--peer-ready: no --peer is named {name}");
        }
        let peer = |&(name, text): &(&str, &str)| {
            let regex = ready
                .iter()
                .find(|entry| entry.0 == name)
                .map(|entry| entry.1);
            Ok(Self::peer(
                name,
                How::Command(TracerCommand::parse(text, regex)?),
            ))
        };
        commands.iter().map(peer).collect()
    }
}

fn assignments<'a>(texts: &'a [String], usage: &str) -> Result<Vec<(&'a str, &'a str)>> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    let split = |text: &'a String| {
        text.split_once('=')
            .filter(|(name, _)| is_name(name))
            .or_bad_input(format!(
                "{usage}, with letters, digits, _, - or . in NAME, not {text:?}"
            ))
    };
    texts.iter().map(split).collect()
}
