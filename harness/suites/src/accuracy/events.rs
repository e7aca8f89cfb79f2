//! Holds a tracer's events to the completions and events that the workloads saw.

use rdmalab_protocol::{Verdict::Fail, workload::Problem};
use rdmatrace_model::{
    completion::{self, FLUSH},
    record::Event,
};

use super::{count::Counts, judge::Judge, session::TrialLog, totals::Totals};

fn seen_in(log: &TrialLog) -> impl Iterator<Item = &str> {
    let reported = log
        .problems
        .iter()
        .filter(|(kind, name)| *kind == Problem::Reported && name != FLUSH);
    reported.map(|(_, name)| name.as_str())
}

/// A counter can show that a completion failed, and not how.
fn tells_of(event: &Event, name: &str) -> bool {
    event.name() == name
        || (event.wc_status.as_deref() == Some("unknown")
            && completion::statuses().any(|status| status == name))
}

/// Whether it can have happened in the trial at `index`. One that was found by polling spans several.
fn is_during(event: &Event, trials: &[TrialLog], index: usize) -> bool {
    let (log, next) = (&trials[index], trials.get(index + 1));
    event.last_ns >= log.begin_ns && next.is_none_or(|next| event.first_ns < next.begin_ns)
}

fn is_of_workload(event: &Event, log: &TrialLog) -> bool {
    log.trial.workload.is_program() || event.pid.is_none_or(|pid| log.pids.contains(&pid))
}

/// Whether the trial may have had failures that its workload did not write down.
fn is_unrecorded(event: &Event, log: &TrialLog, counts: &Counts) -> bool {
    let workload = &log.trial.workload;
    // One of a pair calls until the other listens.
    let is_retried = workload.is_paired() && event.name().starts_with("CM_");
    let is_troubled = log.ending.is_none()
        || log
            .problems
            .iter()
            .any(|(kind, _)| *kind != Problem::Reported);
    workload.is_program()
        || is_retried
        || is_troubled
        || counts.firings.iter().any(|firings| firings.fired > 0)
}

pub(crate) fn check(events: &[Event], trials: &[TrialLog], counts: &[Counts], totals: &mut Totals) {
    for (index, log) in trials
        .iter()
        .enumerate()
        .filter(|(_, log)| log.ending.is_some())
    {
        let own = Vec::from_iter(
            events
                .iter()
                .filter(|event| is_during(event, trials, index) && is_of_workload(event, log)),
        );
        for name in seen_in(log) {
            totals.events_seen += 1;
            let found = u64::from(own.iter().any(|event| tells_of(event, name)));
            totals.events_found += found;
            let events = &mut totals.scenario(&log.trial.scenario).events;
            (events.right, events.of) = (events.right + found, events.of + 1);
            totals.events_named += u64::from(own.iter().any(|event| event.name() == name));
        }
        let mut judge = Judge {
            log,
            counts: &counts[index],
            totals,
        };
        // A client's expectations are about its job, and are judged with that.
        let is_client = log.trial.workload.client.is_some();
        for expect in log.trial.expects.iter().filter(|_| !is_client) {
            let Some((name, cause)) = expect.report.as_ref().zip(expect.cause.as_ref()) else {
                continue;
            };
            let told = Vec::from_iter(own.iter().filter(|event| tells_of(event, name)));
            if seen_in(log).any(|seen| seen == name) {
                judge.count_causes(
                    cause,
                    told.iter().any(|event| event.cause == *cause).into(),
                    1,
                );
            }
            match told.first() {
                None if seen_in(log).any(|seen| seen == name)
                    || log.trial.workload.is_program() =>
                {
                    judge.note(Fail, format!("missed: {name}"), 1)
                }
                Some(first) if told.iter().all(|event| event.cause != *cause) => judge.note(
                    Fail,
                    format!(
                        "{}: the cause of {name} is {cause}, not {}",
                        expect.source, first.cause
                    ),
                    1,
                ),
                _ => {}
            }
        }
    }
    for event in events.iter().filter(|event| !event.benign) {
        let spanned = || (0..trials.len()).filter(|&index| is_during(event, trials, index));
        let is_true = |index: usize| {
            let log = &trials[index];
            is_unrecorded(event, log, &counts[index])
                || (is_of_workload(event, log) && seen_in(log).any(|name| tells_of(event, name)))
        };
        if !spanned().any(is_true) {
            let index = spanned().next_back().unwrap_or(0);
            Judge {
                log: &trials[index],
                counts: &counts[index],
                totals,
            }
            .false_alarm(event.name(), event.count);
        }
    }
}
