//! Findings that are known, each with the reason that it may stand.

use std::{path::Path, sync::LazyLock};

use rdmalab_protocol::{
    FaultKind, Result, Site,
    input::{Located, Source},
    kernel_log::Kind,
    sweep::{COMMAND, check_workload},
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
    /// The finding's `what` holds these words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub what: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<FaultKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// The fault is in this function, or in what it calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<Site>,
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
            && self
                .what
                .as_ref()
                .is_none_or(|words| finding.what.contains(words))
            && self.fault.is_none_or(|fault| fault == finding.case.fault)
            && self
                .workload
                .as_ref()
                .is_none_or(|name| *name == finding.case.workload)
            && self
                .under
                .as_ref()
                .is_none_or(|site| finding.chain.contains(&site.function))
    }

    fn check(&self) -> Result<Self, String> {
        if self.reason.trim().is_empty() {
            return Err("a waiver needs a reason".into());
        }
        let has_words = self
            .what
            .as_ref()
            .is_some_and(|words| !words.trim().is_empty());
        if self.site.is_none()
            && self.place.is_none()
            && self.verb.is_none()
            && self.under.is_none()
            && !has_words
        {
            return Err(
                "a waiver needs a `site`, a `place`, a `verb`, an `under` or a `what`".into(),
            );
        }
        if let Some(name) = self.workload.as_deref().filter(|&name| name != COMMAND) {
            check_workload(name)?;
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

/// Applies the user's waivers, and then those that come with rdmalab. A finding that no waiver covers
/// keeps any reason that it has.
pub fn apply(waivers: &[Waiver], findings: &mut [Finding]) {
    static BY_DESIGN: LazyLock<File> = LazyLock::new(|| {
        toml::from_str(include_str!("by-design.toml")).expect("its tests read it")
    });
    let all = || {
        waivers
            .iter()
            .chain(BY_DESIGN.waive.iter().map(|waiver| &**waiver))
    };
    for finding in findings {
        if let Some(waiver) = all().find(|waiver| waiver.covers(finding)) {
            finding.waived = Some(waiver.reason.clone());
        }
    }
}
