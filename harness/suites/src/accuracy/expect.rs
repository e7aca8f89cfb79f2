//! Checks a trial against its scenario's expectations.

use rdmalab_protocol::{
    Expect,
    Verdict::{Fail, Inconclusive},
    workload::Problem,
};
use rdmatrace_model::{record::Mismatch, symbol::plain_name, verb::is_part_of};

use super::judge::Judge;

pub(crate) fn check(judge: &mut Judge, mismatches: &[Mismatch]) {
    let (log, counts) = (judge.log, judge.counts);
    let trial = &log.trial;
    let fired = counts.firings.iter().any(|firings| firings.fired > 0);
    // A fault that never fired says nothing of the tracer, and is reported as what it is.
    if fired || trial.faults.is_empty() {
        for expect in &trial.expects {
            if expect.absorbed {
                absorbed(judge, expect);
            } else if expect.cured {
                cured(judge, expect);
            } else if let Some(name) = &expect.report {
                reported(judge, expect, name);
            } else if expect.mismatch.is_some() {
                mismatch(judge, expect, mismatches);
            } else {
                calls(judge, expect);
            }
        }
    }
    for (kind, outcome) in counts.failures.iter().filter(|_| !fired) {
        if !trial
            .expects
            .iter()
            .any(|e| e.cured || e.selects(&kind.verb, kind.errno))
        {
            let text = format!(
                "{} failed with {}, and no fault or expectation says why",
                kind.verb, kind.errno
            );
            judge.note(
                judge.unless_discovered(Inconclusive),
                text,
                outcome.tally.faults,
            );
        }
    }
    // Skipping a function can make the kernel's records wrong only if its caller carried on, or if
    // the fault is a lie.
    let carried_on = counts.firings.iter().any(|firings| firings.absorbed > 0);
    let justified = carried_on || (fired && trial.dirties());
    for mismatch in mismatches {
        let expected = trial.expects.iter().any(|e| is_expected(e, mismatch));
        let own = log.pids.contains(&mismatch.caller.pid) || mismatch.caller.pid == 0;
        if !(own && (justified || expected)) {
            judge.false_alarm(&describe(mismatch), 1);
        }
    }
}

fn calls(judge: &mut Judge, expect: &Expect) {
    let (trial, counts) = (&judge.log.trial, judge.counts);
    let source = &expect.source;
    // Where there are faults, the failures that follow from them have origins of their own.
    let selected = counts.failures.iter().filter(|(kind, _)| {
        expect.selects(&kind.verb, kind.errno) && kind.fault.is_some() != trial.faults.is_empty()
    });
    let mut failed = 0;
    for (kind, outcome) in selected {
        failed += outcome.tally.faults;
        let failure = format!("{} {}", kind.verb, kind.errno);
        if let Some(cause) = &expect.cause {
            let right = outcome.said.iter().filter(|(said, _)| said.cause == *cause);
            judge.count_causes(
                cause,
                right.map(|(_, count)| count).sum(),
                outcome.tally.faults,
            );
        }
        for (said, &count) in &outcome.said {
            let origin = said.origin.as_deref().map_or("none", plain_name);
            if !expect.origins.is_empty() && !expect.origins.iter().any(|name| name == origin) {
                let wanted = expect.origins.join(" or ");
                let text = format!("{source}: the origin of {failure} is {wanted}, not {origin}");
                judge.note(Fail, text, count);
            }
            if let Some(wanted) = expect.cause.as_ref().filter(|cause| **cause != said.cause) {
                let text = format!(
                    "{source}: the cause of {failure} is {wanted}, not {}",
                    said.cause
                );
                judge.note(Fail, text, count);
            }
        }
    }
    match expect.count {
        Some(count) if count != failed => {
            let text = format!("{source}: {failed} calls failed in this way, not {count}");
            judge.note(Fail, text, 1);
        }
        None if failed == 0 && !trial.discovered => {
            let kinds = counts.failures.keys();
            let seen: Vec<_> = kinds.map(|k| format!("{} {}", k.verb, k.errno)).collect();
            let seen = if seen.is_empty() {
                "no failure".into()
            } else {
                seen.join(", ")
            };
            let text = format!("{source}: no call failed in this way; the workload saw {seen}");
            judge.note(Fail, text, 1);
        }
        _ => {}
    }
}

/// A status or an event fails the trial as any other problem does.
fn cured(judge: &mut Judge, expect: &Expect) {
    let counts = judge.counts;
    for (kind, outcome) in &counts.failures {
        let text = format!(
            "{}: the remedy did not cure it: {} failed with {}",
            expect.source, kind.verb, kind.errno
        );
        judge.note(Fail, text, outcome.tally.faults);
    }
}

fn reported(judge: &mut Judge, expect: &Expect, name: &str) {
    let problems = &judge.log.problems;
    if !problems
        .iter()
        .any(|(kind, detail)| *kind == Problem::Reported && detail == name)
    {
        let seen = problems.first().map_or("no failure", |(_, detail)| detail);
        judge.note(
            Fail,
            format!("{}: no {name} came; the workload saw {seen}", expect.source),
            1,
        );
    }
}

fn absorbed(judge: &mut Judge, expect: &Expect) {
    let counts = judge.counts;
    for (kind, outcome) in counts
        .failures
        .iter()
        .filter(|(kind, _)| kind.fault.is_some())
    {
        let text = format!(
            "{}: not absorbed: {} failed with {}",
            expect.source, kind.verb, kind.errno
        );
        judge.note(Fail, text, outcome.tally.faults);
    }
}

fn mismatch(judge: &mut Judge, expect: &Expect, mismatches: &[Mismatch]) {
    let pids = &judge.log.pids;
    let mut own = mismatches
        .iter()
        .filter(|record| pids.contains(&record.caller.pid));
    judge.totals.mismatches_expected += 1;
    if own.any(|record| is_expected(expect, record)) {
        judge.totals.mismatches_found += 1;
        return;
    }
    let mut seen: Vec<_> = mismatches.iter().map(describe).collect();
    seen.sort();
    seen.dedup();
    let seen = if seen.is_empty() {
        "none".into()
    } else {
        seen.join(", ")
    };
    let text = format!(
        "{}: missed this mismatch; the tracer reported {seen}",
        expect.source
    );
    judge.note(Fail, text, 1);
}

fn is_expected(expect: &Expect, mismatch: &Mismatch) -> bool {
    let (verb, origin) = (mismatch.verb.as_deref(), mismatch.origin.as_deref());
    let named = |name: &String| origin.map(plain_name) == Some(name);
    expect.mismatch == Some(mismatch.kind)
        && (expect.verb.as_deref()).is_none_or(|call| verb.is_some_and(|v| is_part_of(v, call)))
        && (expect.origins.is_empty() || expect.origins.iter().any(named))
}

fn describe(mismatch: &Mismatch) -> String {
    let kind = serde_json::json!(mismatch.kind);
    let mut text = format!("mismatch {}", kind.as_str().unwrap_or_default());
    for (word, part) in [("in", &mismatch.verb), ("at", &mismatch.origin)] {
        text.extend(part.as_ref().map(|name| format!(" {word} {name}")));
    }
    text
}
