//! The whole of `result.json`.

use std::path::Path;

use rdmalab_protocol::{Context, Environment, Error, Header, Result, SCHEMA, Verdict, input};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{comparison, exec::Executed, sweep};

const MOST_BYTES: usize = 256 << 20;

/// The contents of `result.json`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    pub verdict: Verdict,
    /// The version and the commit of the rdmalab that wrote this, as in `0.2.0+094293b`.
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
    pub accuracy: Option<super::accuracy::Accuracy>,
    #[serde(default)]
    pub overhead: Vec<super::overhead::Row>,
    #[serde(flatten)]
    pub overhead_details: super::overhead::Details,
    #[serde(default)]
    pub findings: Vec<sweep::Finding>,
    /// The findings, grouped by the bug behind them. Those that matter most come first.
    #[serde(default)]
    pub defects: Vec<super::defect::Defect>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<sweep::Sweep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<comparison::Comparison>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bisect: Option<super::bisect::Bisect>,
    /// The second host's result. The verdict above covers both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Box<Report>>,
}

impl Report {
    /// A result with no section yet.
    pub fn new(verdict: Verdict, environment: Environment, seed: u64) -> Self {
        Self {
            schema: SCHEMA,
            verdict,
            rdmalab: rdmalab_protocol::version().into(),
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
            defects: Vec::new(),
            sweep: None,
            comparison: None,
            bisect: None,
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

    /// Reads a result folder, or its `result.json`.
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
        let header: Header = serde_json::from_slice(text).or_bad_input(&damaged)?;
        header.check(file, SCHEMA)?;
        serde_json::from_slice(text).or_bad_input(&damaged)
    }
}
