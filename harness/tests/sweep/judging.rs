//! From cases to findings and a verdict, with waivers.

use std::fs;

use rdmalab_protocol::{FaultKind, Verdict};
use rdmalab_suites::sweep::{
    entry::Entry,
    journal::Journal,
    judge,
    symptom::{Outcome, Symptom},
};
use rdmalab_testing::rdmalab;
use serde_json::json;

use crate::made_up::{add_control, crash, first_case, journal, leak, save_shard};

/// The site and the place of each finding that fails the verdict.
fn failing(journal: &Journal) -> Vec<String> {
    let findings = judge::report(journal).findings.into_iter();
    (findings.filter(|found| found.fails(false)))
        .map(|found| format!("{} {}", found.site.unwrap(), found.place.unwrap()))
        .collect()
}

#[test]
fn only_real_faults_decide_the_verdict() {
    let verdict = |leak, fault, strict| {
        let mut journal = journal(&[("a", "ENOMEM", None), ("b", "ENOMEM", leak)]);
        let mut tried = journal.tried.pop_last().unwrap().1;
        tried.case.fault = fault;
        journal.plan.as_mut().unwrap().cases[1].case.fault = fault;
        journal.add(Entry::Tried(Box::new(tried)));
        journal.start.strict = strict;
        judge::report(&journal).verdict
    };
    assert_eq!(verdict(None, FaultKind::Allocation, false), Verdict::Pass);
    assert_eq!(
        verdict(Some("b"), FaultKind::Allocation, false),
        Verdict::Fail
    );
    assert_eq!(
        verdict(Some("b"), FaultKind::Function, false),
        Verdict::Pass
    );
    assert_eq!(verdict(Some("b"), FaultKind::Function, true), Verdict::Fail);
    assert_eq!(judge::report(&journal(&[])).verdict, Verdict::Inconclusive);
}

#[test]
fn a_waiver_needs_a_reason_and_covers_only_its_finding() {
    let scratch = tempfile::tempdir().unwrap();
    let shard = save_shard(
        &journal(&[("a", "ENOMEM", Some("a"))]),
        1,
        1,
        scratch.path(),
    );
    let path = scratch.path().join("known.toml");
    for (body, code, said) in [
        (
            "place = 'a'\nverb = 'ibv_reg_mr'\nreason = 'fixed upstream'",
            0,
            "waived: fixed upstream",
        ),
        (
            "place = 'b'\nreason = 'stale'",
            1,
            "a waiver covers nothing: stale",
        ),
        (
            "place = 'a'\nreason = ' '",
            2,
            "known.toml:2: a waiver needs a reason",
        ),
        (
            "palce = 'a'\nreason = 'x'",
            2,
            "known.toml:4: unknown key `palce`; did you mean `place`?",
        ),
    ] {
        fs::write(
            &path,
            format!("\u{feff}version = 1\r\n[[waive]]\nkind = 'leak'\n{body}"),
        )
        .unwrap();
        let run = rdmalab(&["merge", &shard, "--waivers", path.to_str().unwrap()]).exits(code);
        assert!((run.stdout.clone() + &run.stderr).contains(said), "{run:?}");
    }
}

#[test]
fn a_waiver_hides_no_other_leak_and_no_other_site() {
    let mut journal = journal(&[
        ("a", "ENOMEM", Some("queue")),
        ("b", "ENOMEM", Some("queue")),
    ]);
    first_case(&mut journal).outcome.symptoms.push(leak("pin"));
    for (key, name, left) in [("place", "queue", "a pin"), ("site", "a", "b queue")] {
        let waivers = json!([{"kind": "leak", key: name, "reason": "known"}]);
        journal.start.waivers = serde_json::from_value(waivers).unwrap();
        assert_eq!(failing(&journal), [left]);
    }
}

#[test]
fn what_is_lost_in_a_crash_is_no_second_finding() {
    let mut journal = journal(&[("a", "ENOMEM", Some("queue"))]);
    first_case(&mut journal).outcome.symptoms.push(crash());
    assert_eq!(failing(&journal), ["a top"]);
}

#[test]
fn a_control_explains_only_as_much_as_its_own_workload_shows() {
    for (workload, amount, findings) in [("mr", 1, 1), ("mr", 2, 2), ("ah", 1, 2)] {
        let mut journal = journal(&[("a", "ENOMEM", None)]);
        first_case(&mut journal).outcome.symptoms = vec![Symptom {
            amount,
            ..leak("queue")
        }];
        add_control(&mut journal, workload, vec![leak("queue")]);
        assert_eq!(failing(&journal).len(), findings, "{workload}, {amount}");
    }
}

#[test]
fn a_crash_stays_in_doubt_unless_the_case_alone_damages_the_kernel_too() {
    let elsewhere = Symptom {
        place: None,
        ..crash()
    };
    for (alone, is_doubted) in [
        (vec![], true),
        (vec![leak("a")], true),
        (vec![elsewhere], false),
    ] {
        let mut journal = journal(&[("a", "ENOMEM", None)]);
        let tried = first_case(&mut journal);
        let outcome = Outcome {
            symptoms: alone,
            ..tried.outcome.clone()
        };
        tried.confirm(vec![crash()], outcome);
        let report = judge::report(&journal);
        assert_eq!(report.sweep.unwrap().doubts.len(), usize::from(is_doubted));
        assert_ne!(report.verdict, Verdict::Pass);
    }
}

#[test]
fn a_sweep_of_changes_traces_only_the_faults_that_no_errno_showed() {
    let mut journal = journal(&[("a", "ENOMEM", None), ("b", "success", None)]);
    journal.start.identity.tracer = Some("rdmatrace".into());
    for (changed, expected) in [
        (None, [true, true]),
        (Some(Default::default()), [false, true]),
    ] {
        journal.start.identity.changed = changed;
        let due = journal.cases().map(|(_, tried)| {
            let mut tried = tried.unwrap().clone();
            tried.traced = false;
            journal.awaits_tracer(&tried)
        });
        assert_eq!(Vec::from_iter(due), expected);
    }
}
