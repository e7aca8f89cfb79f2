//! Leaves out the failures that a process got over, where a file shows what another one ended on.

use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::aggregator::Occurrence;

/// Beyond so many, a failure is counted whatever came of it.
const MOST_HELD: usize = 4096;

/// A host's name and a process id.
type Process = (String, u64);

/// The failures of one file's records, until its end.
#[derive(Default)]
pub struct Outcomes {
    /// Each with its verb and errno or its event, and whether its process got over it.
    held: Vec<(Occurrence, String, bool)>,
    /// By process that has not ended, the places of its failures.
    running: FxHashMap<Process, Vec<usize>>,
    has_fatal: bool,
}

fn process_of(record: &Value) -> Option<Process> {
    Some((record["host"].as_str()?.into(), record["pid"].as_u64()?))
}

impl Outcomes {
    /// Keeps a record's failure, or gives it back.
    pub fn hold(&mut self, record: &Value, occurrence: Occurrence) -> Option<Occurrence> {
        let Some(process) = process_of(record).filter(|_| self.held.len() < MOST_HELD) else {
            return Some(occurrence);
        };
        let words = ["verb", "errno", "wc_status", "event"].map(|key| record[key].as_str());
        self.running
            .entry(process)
            .or_default()
            .push(self.held.len());
        self.held.push((
            occurrence,
            Vec::from_iter(words.into_iter().flatten()).join(" "),
            false,
        ));
        None
    }

    /// Takes the record of a process's end.
    pub fn end(&mut self, record: &Value) {
        let fatal = record["ended_on"]["what"].as_str();
        self.has_fatal |= fatal.is_some();
        for at in process_of(record)
            .and_then(|it| self.running.remove(&it))
            .unwrap_or_default()
        {
            self.held[at].2 = fatal != Some(&self.held[at].1);
        }
    }

    /// Gives the failures that count, and the number of the others.
    pub fn finish(mut self) -> (Vec<Occurrence>, usize) {
        let all = self.held.len();
        self.held.retain(|held| !(held.2 && self.has_fatal));
        let left_out = all - self.held.len();
        (self.held.into_iter().map(|held| held.0).collect(), left_out)
    }
}
