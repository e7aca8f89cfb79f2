//! Judges a trial of the user's own program. Nothing records its calls, so the tracer is not scored:
//! the tracer's records and the program's output are the evidence for the expectations.

use rdmalab_logs::Symptom;
use rdmalab_protocol::{
    Ending, Expect,
    Verdict::{Fail, Inconclusive},
};
use rdmatrace_model::{record::Incident, symbol::plain_name, verb::is_part_of};

use super::judge::Judge;

pub(crate) fn check(judge: &mut Judge, ending: &Ending) {
    let (log, firings) = (judge.log, &judge.counts.firings);
    let trial = &log.trial;
    if ending.timed_out {
        judge.note(
            Fail,
            format!("the command did not end within {} s", trial.timeout_s),
            1,
        );
    }
    for (fault, _) in trial
        .faults
        .iter()
        .zip(firings)
        .filter(|(_, firings)| firings.fired == 0)
    {
        judge.note(
            Inconclusive,
            format!(
                "never fired: the command did not meet the fault in {}",
                fault.site
            ),
            1,
        );
    }
    if !firings.is_empty() && firings.iter().all(|firings| firings.fired == 0) {
        return;
    }
    let printed = &log.symptoms;
    let ended = ending
        .exit_code
        .map_or("never ended".into(), |code| format!("exited with {code}"));
    let traced = log
        .incidents
        .iter()
        .map(|incident| format!("{} {} ({})", incident.verb, incident.errno, incident.cause));
    let mut seen: Vec<_> = traced
        .chain(printed.iter().map(Symptom::to_string))
        .collect();
    seen.dedup();
    seen.truncate(4);
    let account = [vec![format!("the command {ended}")], seen]
        .concat()
        .join("; ");
    let is_clean = ending.exit_code == Some(0) && log.incidents.is_empty();
    if trial.expects.is_empty() && trial.faults.is_empty() && !is_clean {
        judge.note(
            Fail,
            format!("no fault or expectation says why {account}"),
            1,
        );
    }
    for expect in &trial.expects {
        let is_met = match expect {
            Expect { cured: true, .. } => ending.exit_code == Some(0) && printed.is_empty(),
            Expect { absorbed: true, .. } => is_clean,
            Expect {
                exit_code: Some(_), ..
            } => ending.exit_code == expect.exit_code,
            Expect {
                report: Some(name), ..
            } => printed.iter().any(|symptom| symptom.report() == Some(name)),
            Expect { unseen: true, .. } => printed.iter().any(|symptom| states(symptom, expect)),
            _ => {
                let selected = log
                    .incidents
                    .iter()
                    .filter(|incident| shows(incident, expect));
                let count = selected.fold(0, |count: u64, incident| {
                    count.saturating_add(incident.count)
                });
                expect.count.map_or(count > 0, |wanted| wanted == count)
            }
        };
        if !is_met {
            let what = if expect.cured {
                "the remedy did not cure it"
            } else {
                "not met"
            };
            judge.note(Fail, format!("{}: {what}: {account}", expect.source), 1);
        }
    }
}

/// Many programs print no errno.
fn states(symptom: &Symptom, expect: &Expect) -> bool {
    expect
        .verb
        .as_deref()
        .is_none_or(|verb| symptom.verb.as_deref() == Some(verb))
        && expect
            .errno
            .zip(symptom.errno)
            .is_none_or(|(wanted, stated)| wanted == stated)
}

fn shows(incident: &Incident, expect: &Expect) -> bool {
    let origin = incident.origin.as_deref().map(plain_name);
    expect
        .verb
        .as_deref()
        .is_none_or(|call| is_part_of(&incident.verb, call))
        && expect.errno.is_none_or(|errno| errno == incident.errno)
        && expect
            .cause
            .as_deref()
            .is_none_or(|cause| cause == incident.cause)
        && (expect.origins.is_empty() || expect.origins.iter().any(|name| Some(&**name) == origin))
}
