//! Writes the notes on one trial.

use rdmalab_protocol::Verdict::{self, Fail, Pass};

use super::{count::Counts, session::TrialLog, totals::Totals};

pub(crate) struct Judge<'a> {
    pub log: &'a TrialLog,
    pub counts: &'a Counts,
    pub totals: &'a mut Totals,
}

impl Judge<'_> {
    pub(crate) fn note(&mut self, verdict: Verdict, text: String, count: u64) {
        let site = match self.log.trial.faults.as_slice() {
            [only] => Some(only.site.to_string()),
            _ => None,
        };
        let text = match &self.log.trial.workload.client {
            Some(client) => format!("{client}: {text}"),
            None => text,
        };
        let page = self.totals.scenario(&self.log.trial.scenario);
        page.note_many(verdict, site, text, count);
    }

    pub(crate) fn false_alarm(&mut self, claim: &str, count: u64) {
        let total = &mut self.totals.scenario(&self.log.trial.scenario).false_alarms;
        *total = total.saturating_add(count);
        self.note(Fail, format!("false alarm: {claim}"), count);
    }

    /// Counts `right` right causes for `of` failures whose true cause is `cause`. Any tracer gets
    /// `unknown` right by saying nothing, so that is not counted.
    pub(crate) fn count_causes(&mut self, cause: &str, right: u64, of: u64) {
        if cause != "unknown" {
            let causes = &mut self.totals.scenario(&self.log.trial.scenario).causes;
            (causes.right, causes.of) = (causes.right + right, causes.of + of);
        }
    }

    /// A campaign's site may absorb its faults, or crash the kernel, without failing the trial.
    pub(crate) fn unless_discovered(&self, verdict: Verdict) -> Verdict {
        if self.log.trial.discovered {
            Pass
        } else {
            verdict
        }
    }
}
