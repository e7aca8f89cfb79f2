//! What a command leaves behind: a folder with `result.json` and the observations behind it.

mod folder;
mod log;

use std::path::Path;

pub use folder::Folder;
pub use log::{Log, read_observations};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Context, Error, Result, Verdict},
    input, sweep,
    target::Environment,
};

/// The version of `result.json` and of the observations.
pub const SCHEMA: u32 = 1;
const MOST_BYTES: usize = 256 << 20;

/// The contents of `result.json`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    pub verdict: Verdict,
    /// The version of rdmalab that wrote this.
    pub rdmalab: String,
    pub seed: u64,
    pub environment: Environment,
    /// The options that replay a scenario or a finding as it ran.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    /// Findings from skipped functions fail the verdict too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
    /// Why the command ended before its work was done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exec: Option<Executed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<crate::accuracy::Accuracy>,
    #[serde(default)]
    pub overhead: Vec<crate::overhead::Row>,
    #[serde(flatten)]
    pub overhead_details: crate::overhead::Details,
    #[serde(default)]
    pub findings: Vec<sweep::report::Finding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<sweep::report::Sweep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<sweep::compare::Comparison>,
    /// The second host's result. The verdict above covers both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Box<Report>>,
}

/// What `rdmalab exec` ran, and what the tracer said.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Executed {
    pub command: Vec<String>,
    pub tracer: Option<String>,
    /// Null if the command never ended.
    pub exit_code: Option<u8>,
    /// Failed calls in the tracer's incidents, apart from benign ones.
    pub failed_calls: u64,
    pub mismatches: u64,
    pub lost: u64,
    /// Why the tracer's records may be incomplete.
    pub tracer_problem: Option<String>,
    /// One for each `--fault`, in order.
    pub faults: Vec<Injected>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Injected {
    pub site: String,
    /// How often the command called the site.
    pub reached: u64,
    /// Null if faults fired faster than they could be counted.
    pub fired: Option<u64>,
}

impl Report {
    pub fn new(verdict: Verdict, environment: Environment, seed: u64) -> Self {
        Self {
            schema: SCHEMA,
            verdict,
            rdmalab: env!("CARGO_PKG_VERSION").into(),
            seed,
            environment,
            options: Vec::new(),
            strict: false,
            stopped: None,
            exec: None,
            accuracy: None,
            overhead: Vec::new(),
            overhead_details: Default::default(),
            findings: Vec::new(),
            sweep: None,
            comparison: None,
            peer: None,
        }
    }

    /// A run that is cut short is no pass.
    pub fn stop(&mut self, error: &Error) {
        self.verdict = self.verdict.max(match error {
            Error::TargetLost { .. } => Verdict::Fail,
            _ => Verdict::Inconclusive,
        });
        self.stopped = Some(error.to_string());
    }

    /// From a result folder, or from its `result.json`.
    pub fn read(path: &Path) -> Result<Self> {
        let file = if path.is_dir() {
            &path.join("result.json")
        } else {
            path
        };
        let name = file.display();
        let text = input::read(file, MOST_BYTES)?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let damaged = format!("{name} is not a whole result");
        let header: log::Header = serde_json::from_slice(text).or_bad_input(&damaged)?;
        header.check(file)?;
        serde_json::from_slice(text).or_bad_input(&damaged)
    }
}
