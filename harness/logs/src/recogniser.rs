//! A recogniser: what one shape of line means, as data. `recognisers.toml` has the built-in ones.

use std::{collections::BTreeMap, sync::OnceLock};

use rdmatrace_input::pattern::Pattern;
use rdmatrace_model::errno::Errno;
use serde::Deserialize;

use crate::weight::Severity;

/// The version of the file's format.
pub const VERSION: u32 = 1;

/// A file of recognisers. `R` may keep each one's place in the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File<R> {
    pub version: u32,
    #[serde(rename = "line")]
    pub lines: Vec<R>,
}

/// One `[[line]]` table. Its keys are described in the manual.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Recogniser {
    pub(crate) words: Vec<String>,
    pub(crate) pattern: String,
    pub(crate) examples: Vec<String>,
    pub(crate) not: Vec<String>,

    pub(crate) kind: Option<String>,
    pub(crate) verb: Option<String>,
    pub(crate) errno: Option<Errno>,
    pub(crate) wc_status: Option<String>,
    pub(crate) event: Option<String>,
    pub(crate) weight: Severity,

    pub(crate) suggests: Vec<String>,
    pub(crate) speaks_against: Vec<String>,
    pub(crate) rules_out: Vec<String>,
    pub(crate) why: Option<String>,
    pub(crate) details: BTreeMap<String, String>,
    pub(crate) consequence: Option<String>,
    pub(crate) note: Option<String>,

    #[serde(skip)]
    compiled: OnceLock<std::sync::Arc<Pattern>>,
}

impl Recogniser {
    /// Most are never needed, so each is compiled at its first use.
    pub(crate) fn compiled(&self) -> &Pattern {
        self.compiled
            .get_or_init(|| Pattern::new(&format!("(?i){}", self.pattern)).into())
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.words.iter().any(|word| text.contains(word)) && self.compiled().is_in(text)
    }

    /// The causes that it bears on.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &String> {
        self.suggests
            .iter()
            .chain(&self.speaks_against)
            .chain(&self.rules_out)
    }
}
