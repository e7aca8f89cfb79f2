use rdmalab_protocol::{
    Firing, Goal, Layer, Mechanism, Observation,
    Verdict::{self, Fail, Inconclusive, Pass},
    workload::{Event, Problem},
};
use rdmalab_suites::{
    accuracy::score,
    result::{Accuracy, Share},
};
use serde_json::{Value, json};

use crate::made_up::*;

const ONE_FAULT: &str = "[[fault]]\nsite = 'first_site'\nvalue = 'EIO'\n";

fn trial(tables: &str, seen: impl IntoIterator<Item = Observation>) -> Accuracy {
    let end = Observation::End(Box::default());
    score([begin(tables)].into_iter().chain(seen).chain([end]))
}

/// One injected failure, and a record of it with `changes`.
fn one_fault(tables: &str, changes: Value) -> Accuracy {
    let seen = [
        fired(1, 1, 0),
        call(1, 1, "reg_mr", Some("EIO")),
        incident(1, 1, 1, changes),
    ];
    trial(&format!("{ONE_FAULT}{tables}"), seen)
}

#[track_caller]
fn assert_says(score: &Accuracy, verdict: Verdict, words: &str) {
    let notes = &score.scenarios[0].notes;
    assert_eq!(score.verdict(), verdict, "{notes:?}");
    assert!(
        notes.iter().any(|note| note.text.contains(words)),
        "{notes:?}"
    );
}

#[test]
fn detection_needs_thread_time_verb_and_errno() {
    let right = one_fault("", json!({}));
    assert_eq!((right.verdict(), right.total.origin_exact), (Pass, 1));
    assert_eq!(right.latency.unwrap().max_ns, 100);
    for change in [
        json!({"tid": 2}),
        json!({"verb": "alloc_pd"}),
        json!({"errno": "ENOMEM"}),
        json!({"first_ns": during(2), "last_ns": during(2)}),
    ] {
        let wrong = one_fault("", change.clone());
        assert_eq!(
            (wrong.total.detected, wrong.false_alarms),
            (0, 1),
            "{change}"
        );
        assert_says(&wrong, Fail, "missed: reg_mr EIO from first_site");
    }
    let benign = one_fault("", json!({"benign": true}));
    assert_eq!(
        (benign.total.detected, benign.false_alarms, benign.verdict()),
        (0, 0, Fail)
    );
    assert_eq!(one_fault("", json!({"count": 4})).false_alarms, 3);
    assert_says(
        &one_fault("", json!({"count": u64::MAX})),
        Fail,
        "false alarm",
    );
}

#[test]
fn origins_are_exact_ancestor_missing_or_wrong() {
    let with = |origin: Value| one_fault("", json!({"origin": origin}));
    assert_eq!(with(json!("first_site.isra.0")).total.origin_exact, 1);
    let (ancestor, missing) = (with(json!(CALLER)), with(Value::Null));
    assert_eq!(
        (ancestor.total.origin_ancestor, ancestor.verdict()),
        (1, Pass)
    );
    assert_eq!(
        (missing.total.origin_missing, missing.exact_sites.count),
        (1, 0)
    );
    assert_says(&with(json!("other")), Fail, "was blamed on other");
}

#[test]
fn a_composite_call_matches_its_parts() {
    let detected = |verb| {
        let record = incident(1, 1, 1, json!({"verb": verb}));
        trial(
            ONE_FAULT,
            [
                fired(1, 1, 0),
                call(1, 1, "rdma_accept", Some("EIO")),
                record,
            ],
        )
        .total
        .detected
    };
    assert_eq!([detected("modify_qp"), detected("reg_mr")], [1, 0]);
}

#[test]
fn only_an_open_may_hide_the_injected_errno() {
    let detected = |verb| {
        let record = incident(1, 1, 1, json!({"verb": verb}));
        trial(
            ONE_FAULT,
            [fired(1, 1, 0), call(1, 1, verb, Some("ENOENT")), record],
        )
        .total
        .detected
    };
    assert_eq!([detected("open_device"), detected("reg_mr")], [1, 0]);
}

#[test]
fn a_fault_that_had_no_effect_is_not_a_pass() {
    let fine = || call(1, 1, "reg_mr", None);
    assert_says(&trial(ONE_FAULT, [fine()]), Inconclusive, "never fired");
    let absorbed = trial(
        ONE_FAULT,
        [
            fired(1, 1, 0),
            fine(),
            incident(1, 1, 1, json!({"count": 2})),
        ],
    );
    assert_eq!(
        (
            absorbed.total.faults,
            absorbed.excused,
            absorbed.false_alarms
        ),
        (0, 1, 1)
    );
    assert_says(
        &trial(ONE_FAULT, [fired(1, 1, 0), fine()]),
        Inconclusive,
        "absorbed",
    );
    let expected = "[[expect]]\nabsorbed = true";
    assert_eq!(
        trial(&format!("{ONE_FAULT}{expected}"), [fired(1, 1, 0), fine()]).verdict(),
        Pass
    );
    assert_says(&one_fault(expected, json!({})), Fail, "not absorbed");
    assert_eq!(score([]).verdict(), Inconclusive);
}

#[test]
fn expectations_are_checked() {
    let unknown = "[[expect]]\ncause = 'unknown'";
    assert_eq!(one_fault(unknown, json!({})).verdict(), Pass);
    assert_says(
        &one_fault(unknown, json!({"cause": "memlock_limit"})),
        Fail,
        "is unknown, not memlock_limit",
    );
    assert_says(
        &one_fault("[[expect]]\ncount = 2", json!({})),
        Fail,
        "1 calls failed in this way, not 2",
    );
    assert_says(
        &one_fault("[[expect]]\nerrno = 'EPERM'", json!({})),
        Fail,
        "saw reg_mr EIO",
    );

    let natural = |tables| {
        trial(
            tables,
            [
                call(1, 1, "reg_mr", Some("EIO")),
                incident(1, 1, 1, json!({})),
            ],
        )
    };
    let exact = natural("[[expect]]\norigin = 'first_site'");
    assert_eq!(
        (
            exact.verdict(),
            exact.by_mechanism.natural,
            exact.exact.count
        ),
        (Pass, 1, 1)
    );
    assert_eq!(
        natural("[[expect]]\norigin = 'deeper'").total.origin_wrong,
        1
    );
    let shallow = natural("[[expect]]\norigin = 'deeper'\ncallers = 'first_site'");
    assert_eq!(
        (shallow.total.origin_ancestor, shallow.verdict()),
        (1, Fail)
    );
    assert_says(
        &natural(""),
        Inconclusive,
        "no fault or expectation says why",
    );
    let probe = natural("[[expect]]\nbenign = true");
    assert_eq!((probe.total.faults, probe.false_alarms), (0, 1));
}

#[test]
fn a_mismatch_must_be_expected_or_earned() {
    let record = |kind: &str| Observation::Line {
        at_ns: during(2),
        text: json!({"type": "mismatch", "kind": kind, "time_ns": during(1), "pid": PID})
            .to_string(),
    };
    let fine = || call(1, 1, "dereg_mr", None);
    assert_says(
        &trial("", [fine(), record("swallowed")]),
        Fail,
        "false alarm: mismatch swallowed",
    );
    let lie = "[[fault]]\nsite = 'f'\nvalue = 'success'\n[[expect]]\nmismatch = 'outlived_destroy'";
    let found = trial(lie, [fired(1, 1, 0), fine(), record("outlived_destroy")]);
    assert_eq!(
        (found.verdict(), found.mismatches.count, found.mismatches.of),
        (Pass, 1, 1)
    );
    assert_says(
        &trial(lie, [fired(1, 1, 0), fine(), record("swallowed")]),
        Fail,
        "missed this mismatch",
    );
}

#[test]
fn a_harmed_bystander_a_crash_and_a_broken_record_fail() {
    let Observation::Workload(failed) = call(2, 1, "reg_mr", Some("EIO")) else {
        unreachable!()
    };
    assert_says(
        &trial(ONE_FAULT, [Observation::Bystander(failed)]),
        Fail,
        "bystander was harmed",
    );
    let (what, console) = ("the kernel oopsed".into(), "RIP: f".into());
    let crashed = score([
        begin(ONE_FAULT),
        incident(1, 1, 1, json!({})),
        Observation::Crashed {
            what,
            console,
            hung: false,
            earlier: Vec::new(),
        },
    ]);
    assert_says(&crashed, Fail, "RIP: f");
    assert_eq!(crashed.false_alarms, 0);
    assert!(one_fault("", json!({"errno": []})).troubles[0].contains("cannot be read"));
}

#[test]
fn a_campaign_is_held_to_its_goal() {
    let with = |faults, origin: &str| {
        let goal = Some(Goal {
            faults,
            exact: 0.95,
        });
        let planned = Observation::Planned {
            scenario: "s".into(),
            trials: 1,
            goal,
        };
        let record = incident(1, 1, 1, json!({"origin": origin}));
        trial(
            ONE_FAULT,
            [
                planned,
                fired(1, 1, 0),
                call(1, 1, "reg_mr", Some("EIO")),
                record,
            ],
        )
    };
    assert_eq!(with(1, SITES[0]).verdict(), Pass);
    assert_says(
        &with(2, SITES[0]),
        Inconclusive,
        "1 faults were injected, of 2",
    );
    assert_says(
        &with(1, CALLER),
        Fail,
        "0 of the driver's 1 sites are exact",
    );
}

#[test]
fn intervals_are_wilsons() {
    let close = |count, of, wanted: [f64; 2]| {
        let found = Share::new(count, of).ci95.unwrap();
        assert!(
            (0..2).all(|end| (found[end] - wanted[end]).abs() < 1e-4),
            "{found:?}"
        );
    };
    // With no failures the lower end is n / (n + z²); the other solves the score equation.
    close(200, 200, [0.98115, 1.0]);
    close(5, 10, [0.23659, 0.76341]);
    assert_eq!(Share::new(0, 0).value, None);
}

#[test]
fn a_refused_command_needs_its_opcode_status_and_syndrome() {
    let scored = |evidence: Value| {
        let Observation::Fired(firing) = fired(0, 1, 0) else {
            unreachable!()
        };
        let firing = Firing {
            mechanism: Mechanism::Firmware,
            layer: Layer::Firmware,
            value: 8 << 32 | 0xbad,
            ..firing
        };
        let seen = [
            Observation::Fired(firing),
            call(1, 1, "reg_mr", Some("EIO")),
            incident(1, 1, 1, json!({"evidence": evidence})),
        ];
        let total = trial(
            "[[fault]]\nsite = 'CREATE_MKEY@firmware'\nvalue = 'limits_exceeded/0xbad'",
            seen,
        )
        .total;
        (total.detected, total.origin_exact, total.origin_wrong)
    };
    assert_eq!(
        scored(json!({"opcode": "0x200", "status": "0x8", "syndrome": "0xbad"})),
        (1, 1, 0)
    );
    assert_eq!(
        scored(json!({"opcode": "0x200", "status": "0x8", "syndrome": "0xb"})),
        (1, 0, 1)
    );
    assert_eq!(
        scored(json!({"opcode": "0x500", "status": "0x8", "syndrome": "0xbad"})),
        (1, 0, 1)
    );
    assert_eq!(scored(json!({})), (1, 0, 0));
}

#[test]
fn an_event_is_held_to_what_the_workload_saw() {
    const WANTED: &str = "[[expect]]\nwc_status = 'RNR_RETRY_EXC_ERR'\n";
    let scored = |cause: &str, said: &[Value]| {
        let saw = Event::Problem {
            pid: PID,
            kind: Problem::Reported,
            detail: "RNR_RETRY_EXC_ERR".into(),
        };
        let line = |fields: &Value| {
            let mut record = fields.clone();
            record["type"] = "event".into();
            Observation::Line {
                at_ns: during(1),
                text: record.to_string(),
            }
        };
        let seen = [call(1, 1, "post_send", None), Observation::Workload(saw)];
        trial(
            &format!("{WANTED}{cause}"),
            seen.into_iter().chain(said.iter().map(line)),
        )
    };
    let (cause, right) = (
        "cause = 'receiver_not_ready'",
        json!({"wc_status": "RNR_RETRY_EXC_ERR", "cause": "receiver_not_ready", "pid": PID}),
    );
    let good = scored(
        cause,
        &[
            right.clone(),
            json!({"event": "GID_CHANGE", "benign": true}),
        ],
    );
    assert_eq!(
        (good.verdict(), good.events.count, good.events_named.count),
        (Pass, 1, 1)
    );
    assert_says(&scored(cause, &[]), Fail, "missed: RNR_RETRY_EXC_ERR");
    assert_says(
        &scored(cause, &[json!({"wc_status": "RNR_RETRY_EXC_ERR"})]),
        Fail,
        "not unknown",
    );
    assert_says(
        &scored(cause, &[right, json!({"event": "PORT_ERR"})]),
        Fail,
        "false alarm: PORT_ERR",
    );
    assert_says(
        &scored(
            "",
            &[json!({"wc_status": "RNR_RETRY_EXC_ERR", "pid": PID + 1})],
        ),
        Fail,
        "false alarm",
    );
    let (silent, vague) = (
        scored("", &[]),
        scored("", &[json!({"wc_status": "unknown"})]),
    );
    assert_eq!(
        (silent.verdict(), silent.events.count, silent.events.of),
        (Pass, 0, 1)
    );
    assert_eq!((vague.events.count, vague.events_named.count), (1, 0));
}
