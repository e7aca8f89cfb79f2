//! Findings that are known, each with the reason that it may stand.

use std::{fs, path::Path};

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::report::{Finding, Kind};
use crate::{
    accuracy::{
        Site,
        scenario::diagnose::{Source, decode},
    },
    error::{Context, Result},
};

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
    version: Spanned<u32>,
    #[serde(default)]
    waive: Vec<Spanned<Waiver>>,
}

impl Waiver {
    pub fn covers(&self, finding: &Finding) -> bool {
        let is = |wanted: &Option<Site>, found: &Option<String>| {
            wanted
                .as_ref()
                .is_none_or(|site| Some(&site.function) == found.as_ref())
        };
        let verb = self
            .verb
            .as_deref()
            .map(|verb| verb.trim().trim_start_matches("ibv_"));
        self.kind == finding.kind
            && verb.is_none_or(|verb| Some(verb) == finding.verb.as_deref())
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
        Ok(self.clone())
    }
}

pub fn read(path: Option<&Path>) -> Result<Vec<Waiver>> {
    let Some(path) = path else {
        return Ok(Vec::new());
    };
    let name = &path.display().to_string();
    let text = &decode(name, &fs::read(path).or_bad_input(name)?)?;
    let source = Source { name, text };
    let file: File = source.read()?;
    source.check(&file.version, |&version| check_version(version, VERSION))?;
    file.waive
        .iter()
        .map(|waiver| source.check(waiver, Waiver::check))
        .collect()
}

pub fn check_version(version: u32, newest: u32) -> Result<(), String> {
    match version {
        0 => Err("versions start at 1".into()),
        _ if version > newest => Err(format!(
            "this is version {version}, and this rdmalab reads up to {newest}: upgrade rdmalab"
        )),
        _ => Ok(()),
    }
}

/// A finding that no waiver covers keeps any reason that it has.
pub fn apply(waivers: &[Waiver], findings: &mut [Finding]) {
    for finding in findings {
        if let Some(waiver) = waivers.iter().find(|waiver| waiver.covers(finding)) {
            finding.waived = Some(waiver.reason.clone());
        }
    }
}
