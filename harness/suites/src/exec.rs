//! Judges a run of `rdmalab exec`.

use rdmalab_protocol::{Error, Observer, Result, Verdict, exec::Event};
use rdmatrace_model::record::Record;

use crate::result::Executed;

impl Observer for Executed {
    const FILE: &'static str = "exec.jsonl";
    type Observation = Event;

    fn observe(&mut self, event: Event) {
        let add = |total: &mut u64, count: u64| *total = total.saturating_add(count);
        match event {
            Event::Stdout(_) | Event::Stderr(_) => {}
            Event::Tracer(line) => match serde_json::from_str(&line.text) {
                Ok(Record::Incident(incident)) if !incident.benign => {
                    add(&mut self.failed_calls, incident.count)
                }
                Ok(Record::Mismatch(_)) => self.mismatches += 1,
                Ok(Record::Event(event)) if !event.benign => add(&mut self.events, event.count),
                Ok(Record::Lost { count }) => add(&mut self.lost, count),
                _ => {}
            },
            Event::Exited(code) => self.exit_code = Some(code),
            Event::Injected(faults) => self.faults = faults,
            Event::Audited(audit) => self.audit = Some(audit),
            Event::TracerStopped(stopped) => {
                let stuck = || "the tracer ignored SIGINT, and was killed".into();
                let early = |how| format!("the tracer ended before the command did ({how})");
                self.tracer_problem =
                    (stopped.died_early.map(early)).or(stopped.killed.then(stuck));
            }
        }
    }
}

impl Executed {
    /// The verdict of a run that ended with `outcome`.
    pub fn verdict(&self, outcome: &Result<()>) -> Verdict {
        let all_fired = self.faults.iter().all(|fault| fault.fired != Some(0));
        let audit = self.audit.clone().unwrap_or_default();
        match (outcome, self.exit_code) {
            (Err(Error::TargetLost { .. }), _) | (_, Some(1..)) => Verdict::Fail,
            _ if audit.leak().or(audit.loss()).is_some() => Verdict::Fail,
            (Ok(()), Some(0))
                if all_fired && audit.gap().is_none() && self.tracer_problem.is_none() =>
            {
                Verdict::Pass
            }
            _ => Verdict::Inconclusive,
        }
    }
}
