//! Findings that are known, each with the reason that it may stand.

use std::path::Path;

use rdmalab_protocol::{
    Result, Site,
    input::{Located, Source},
    kernel_log::Kind,
    verb,
};
use serde::{Deserialize, Serialize};

use crate::result::sweep::Finding;

const VERSION: u32 = 1;

/// It covers the findings that match every key that it gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Waiver {
    pub kind: Kind,
    pub verb: Option<String>,
    pub site: Option<Site>,
    pub place: Option<Site>,
    pub reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    waive: Vec<Located<Waiver>>,
}

impl Waiver {
    /// Whether the finding matches every key of the waiver.
    pub fn covers(&self, finding: &Finding) -> bool {
        let is = |wanted: &Option<Site>, found: &Option<String>| {
            wanted
                .as_ref()
                .is_none_or(|site| Some(&site.function) == found.as_ref())
        };
        self.kind == finding.kind
            && (self.verb.is_none() || self.verb == finding.verb)
            && is(&self.site, &finding.site)
            && is(&self.place, &finding.place)
    }

    fn check(&self) -> Result<Self, String> {
        if self.reason.trim().is_empty() {
            return Err("a waiver needs a reason".into());
        }
        if self.site.is_none() && self.place.is_none() && self.verb.is_none() {
            return Err("a waiver needs a `site`, a `place` or a `verb`".into());
        }
        Ok(Self {
            verb: self.verb.as_deref().map(verb).transpose()?,
            ..self.clone()
        })
    }
}

/// Reads a file of waivers, if one is named.
pub fn read(path: Option<&Path>) -> Result<Vec<Waiver>> {
    let Some(path) = path else {
        return Ok(Vec::new());
    };
    let source = Source::open(path)?;
    let file: File = source.read(VERSION)?;
    file.waive
        .iter()
        .map(|waiver| source.check(waiver, Waiver::check))
        .collect()
}

/// A finding that no waiver covers keeps any reason that it has.
pub fn apply(waivers: &[Waiver], findings: &mut [Finding]) {
    for finding in findings {
        if let Some(waiver) = waivers.iter().find(|waiver| waiver.covers(finding)) {
            finding.waived = Some(waiver.reason.clone());
        }
    }
}
