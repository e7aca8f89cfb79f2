//! A bisection's observations, and what to try next.

use rdmalab_protocol::{Environment, Observer, Result, sweep::Case};
use serde::{Deserialize, Serialize};

use super::{entry::Ran, symptom::Symptom};
use crate::result::Commit;

/// The bad end runs this often, to show how steady the finding is, and up to `MOST_RUNS` times
/// until it has shown.
const FIRST_RUNS: u32 = 3;
const MOST_RUNS: u32 = 12;
/// The chance that a bad commit passes for good, for each commit that the answer rests on.
const RISK: f64 = 0.02;

/// What must be the same for a bisection to go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub case: Case,
    pub good: String,
    pub bad: String,
    pub options: Vec<String>,
    /// The key of the kernel that a driver's commits are built against. Release 0.1.0 saved none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kernel: String,
    #[serde(default = "first_workloads")]
    pub workloads_version: u32,
}

fn first_workloads() -> u32 {
    1
}

impl Terms {
    /// Whether a bisection that was saved with these terms can go on under the `new` ones.
    pub fn is_like(&self, new: &Self) -> bool {
        let known = if self.kernel.is_empty() { new } else { self };
        let kernel = known.kernel.clone();
        *new == Self {
            kernel,
            ..self.clone()
        }
    }
}

/// One line of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BisectEntry {
    Started(Box<Terms>),
    /// The case ran once on this commit.
    Observed {
        commit: String,
        ran: Box<Ran>,
        environment: Box<Environment>,
    },
    /// A run as version 1 stored it, with only its symptoms.
    Ran {
        commit: String,
        symptoms: Vec<Symptom>,
        environment: Box<Environment>,
    },
    Skipped {
        commit: String,
        why: String,
    },
}

/// All that a bisection has observed so far.
#[derive(Clone, Default)]
pub struct Bisection {
    pub terms: Option<Terms>,
    pub commits: Vec<Commit>,
    /// The environment of the first run.
    pub environment: Option<Environment>,
    /// What the bad end showed. Another commit is bad only if it shows the same.
    pub symptoms: Vec<Symptom>,
    /// The commit that was last found bad, which is the oldest such.
    oldest_bad: Option<String>,
}

/// What to do next.
#[derive(Debug, PartialEq)]
pub enum BisectStep {
    Run(String),
    /// The first bad commit is one of these.
    Done(Vec<String>),
    /// The ends are not what the user said.
    Refuse(String),
}

/// What a bisection asks of a repository.
pub trait History {
    type Error;
    /// The commits that `bad` has and none of `good` has, the best to try first.
    fn between(&self, good: &[&str], bad: &str) -> Result<Vec<String>, Self::Error>;
    fn parents(&self, commit: &str) -> Result<Vec<String>, Self::Error>;
}

impl Bisection {
    fn commit(&self, id: &str) -> Commit {
        self.commits
            .iter()
            .find(|commit| commit.id == id)
            .cloned()
            .unwrap_or_default()
    }

    fn entry(&mut self, id: String) -> &mut Commit {
        let at = self
            .commits
            .iter()
            .position(|commit| commit.id == id)
            .unwrap_or_else(|| {
                self.commits.push(Commit {
                    id,
                    ..Commit::default()
                });
                self.commits.len() - 1
            });
        &mut self.commits[at]
    }

    /// Decides from the observations alone, so that it goes on after any end.
    pub fn next<H: History>(&self, terms: &Terms, history: &H) -> Result<BisectStep, H::Error> {
        let (bad, good) = (self.commit(&terms.bad), self.commit(&terms.good));
        if let Some((end, why)) = [("--bad", &bad), ("--good", &good)]
            .iter()
            .find_map(|(end, commit)| Some((end, commit.skipped.as_ref()?)))
        {
            return Ok(BisectStep::Refuse(format!("{end} cannot be tried: {why}")));
        } else if bad.runs < FIRST_RUNS || (bad.shown == 0 && bad.runs < MOST_RUNS) {
            return Ok(BisectStep::Run(terms.bad.clone()));
        } else if bad.shown == 0 {
            return Ok(BisectStep::Refuse(format!(
                "--bad did not show the finding in {} runs",
                bad.runs
            )));
        } else if good.shown > 0 {
            return Ok(BisectStep::Refuse("--good shows the finding too".into()));
        }
        // The search takes the rate as it was seen. The answer assumes that the next runs would have missed.
        let showing = || self.commits.iter().filter(|commit| commit.shown > 0);
        let shown: u32 = showing().map(|commit| commit.shown).sum();
        let runs: u32 = showing().map(|commit| commit.runs).sum();
        let quick = runs_for(bad.shown, bad.runs);
        let sure = runs_for(shown, runs + runs / 2 + 1);
        let is_good = |commit: &&Commit| {
            commit.shown == 0 && commit.skipped.is_none() && commit.runs >= quick
        };
        let goods = self
            .commits
            .iter()
            .filter(is_good)
            .map(|commit| commit.id.as_str());
        let goods = Vec::from_iter(goods.chain([terms.good.as_str()]));
        let oldest = self.oldest_bad.as_ref().unwrap_or(&terms.bad);
        let left = history.between(&goods, oldest)?;
        let is_open = |id: &&String| *id != oldest && self.commit(id).skipped.is_none();
        if let Some(id) = left.iter().find(is_open) {
            return Ok(BisectStep::Run(id.clone()));
        }
        for id in &left {
            let is_unsure =
                |parent: &String| goods.contains(&&**parent) && self.commit(parent).runs < sure;
            if let Some(parent) = history.parents(id)?.into_iter().find(is_unsure) {
                return Ok(BisectStep::Run(parent));
            }
        }
        Ok(BisectStep::Done(left))
    }
}

/// How many clean runs make a commit good, if a bad one shows the finding `shown` times in `runs`.
fn runs_for(shown: u32, runs: u32) -> u32 {
    let miss = 1.0 - f64::from(shown) / f64::from(runs);
    ((RISK.ln() / miss.ln()).ceil() as u32).max(1)
}

impl Observer for Bisection {
    const FILE: &'static str = "bisect.jsonl";
    type Observation = BisectEntry;

    fn observe(&mut self, observation: BisectEntry) {
        match observation {
            BisectEntry::Started(terms) => self.terms = Some(*terms),
            BisectEntry::Skipped { commit, why } => self.entry(commit).skipped = Some(why),
            BisectEntry::Observed {
                commit,
                ran,
                environment,
            } => {
                let symptoms = ran.outcome(&environment).symptoms;
                self.observe(BisectEntry::Ran {
                    commit,
                    symptoms,
                    environment,
                });
            }
            BisectEntry::Ran {
                commit,
                symptoms,
                environment,
            } => {
                self.environment.get_or_insert(*environment);
                if self.terms.as_ref().is_some_and(|terms| terms.bad == commit) {
                    self.symptoms.extend(symptoms.iter().cloned());
                }
                // Damage to a kernel seldom shows in the same way twice, and functions get renamed.
                let is_same =
                    |a: &Symptom, b: &Symptom| a.what == b.what || (a.is_fatal() && b.is_fatal());
                let shows = symptoms
                    .iter()
                    .any(|new| self.symptoms.iter().any(|old| is_same(old, new)));
                self.oldest_bad = shows.then(|| commit.clone()).or(self.oldest_bad.take());
                let entry = self.entry(commit);
                (entry.runs, entry.shown) = (entry.runs + 1, entry.shown + u32::from(shows));
            }
        }
    }
}
