//! From what a case showed to its symptoms, the exits that were reached, and a bug report.

use rdmalab_protocol::{
    Ending, FaultKind, Firing, Observation,
    sweep::{COMMAND, Case, DriverAudit, Exit, Unfreed},
    workload::{Call, Event},
};
use rdmalab_report::mail;
use rdmalab_suites::sweep::{compare::compare, entry::Entry, examiner::Examiner, judge};

use crate::made_up::{crash, first_case, journal};

fn symptoms(fault: FaultKind, seen: Vec<Observation>) -> Vec<String> {
    let (planned, driver) = (&Case::new(COMMAND, fault).into(), "drv");
    let found = Examiner { planned, driver }
        .examine(&seen)
        .symptoms
        .into_iter();
    found
        .map(|one| {
            format!(
                "{}: {}",
                one.what,
                one.text.lines().next().unwrap_or_default()
            )
        })
        .collect()
}

#[test]
fn what_the_allocator_keeps_for_itself_is_no_leak() {
    let is_cache = |frame: &str| {
        Unfreed {
            time_ns: 0,
            bytes: 128,
            stack: vec![frame.into(), "drv_free+0x1 [drv]".into()],
        }
        .is_cache()
    };
    assert!(is_cache("__pcs_replace_full_main+0x10c") && is_cache("alloc_empty_sheaf+0x9"));
    assert!(!is_cache("__kmalloc_noprof+0x1ad"));
}

#[test]
fn a_program_may_fail_with_its_verb_but_not_crash_or_hang() {
    let ended = |fault, code: Option<u8>| {
        let mut seen = Vec::from_iter(
            (fault != FaultKind::None).then(|| Observation::Fired(Firing::new(0, 0))),
        );
        let ending = Ending {
            exit_code: code.or(Some(137)),
            timed_out: code.is_none(),
            ..Ending::default()
        };
        seen.extend([
            Observation::Printed {
                text: "last words".into(),
            },
            Observation::End(ending.into()),
        ]);
        symptoms(fault, seen).concat()
    };
    assert_eq!(ended(FaultKind::Allocation, Some(1)), "");
    assert_eq!(ended(FaultKind::Allocation, Some(255)), "");
    assert_eq!(ended(FaultKind::Kill, Some(137)), "");
    assert_eq!(
        ended(FaultKind::Copy, Some(139)),
        "the program died of signal 11: last words"
    );
    assert_eq!(
        ended(FaultKind::Copy, None),
        "the program did not end: last words"
    );
    assert!(ended(FaultKind::None, Some(1)).starts_with("with no fault"));
}

#[test]
fn a_fault_in_a_call_that_is_not_recorded_is_not_absorbed() {
    let answer = |time_ns| {
        let call = Call {
            pid: 1,
            tid: 1,
            verb: "create_qp".into(),
            errno: None,
            start_ns: 10,
            end_ns: 20,
            bad_status: false,
            cost: None,
        };
        let seen = [
            Observation::Fired(Firing::new(0, time_ns)),
            Observation::Workload(Event::Call(call)),
        ];
        let (planned, driver) = (&Case::new("refusals", FaultKind::Allocation).into(), "drv");
        Examiner { planned, driver }.examine(&seen).answer
    };
    assert_eq!([15, 25].map(answer), [Some("success".into()), None]);
}

#[test]
fn a_complaint_names_the_bad_argument_before_it() {
    let log = [
        "rdmalab sends 0x1 as byte 4",
        "rdmalab sends 0xff as byte 5",
        "Oops: general protection fault, probably for non-canonical address 0x6b6b6b6b6b6b6b73",
        "rdmalab sends 0x0 as byte 6",
    ];
    let driver = Some(DriverAudit {
        kernel_log: log.map(String::from).into(),
        ..DriverAudit::default()
    });
    let seen = vec![Observation::End(
        Ending {
            driver,
            ..Ending::default()
        }
        .into(),
    )];
    assert_eq!(
        symptoms(FaultKind::Argument, seen),
        ["a read of freed memory: rdmalab sends 0xff as byte 5"]
    );
}

#[test]
fn exits_are_counted_and_compared_by_function() {
    let sweep = |places: &[&str], reached: &[&str]| {
        let mut journal = journal(&[("a", "ENOMEM", None)]);
        let exit = |place: &&str| Exit {
            function: place[..1].into(),
            place: (*place).into(),
            line: None,
        };
        journal.add(Entry::Exits(places.iter().map(exit).collect()));
        journal.add(Entry::Reached(
            reached.iter().map(|&place| place.into()).collect(),
        ));
        let mut report = judge::report(&journal);
        (report.sweep.take().unwrap(), report)
    };
    let (old, new) = (
        sweep(&["a1", "b1"], &["a1", "b1"]),
        sweep(&["a2", "b2", "b3"], &["a2", "b2"]),
    );
    assert_eq!(
        new.0.exits.as_ref().unwrap().to_string(),
        "2 of 3 error exits (66%)"
    );
    let (comparison, _) = compare((&old.1, &old.0), (&new.1, &new.0));
    assert_eq!(
        Vec::from_iter(comparison.exits),
        [("b".into(), [[1, 1], [1, 2]])]
    );
}

#[test]
fn a_hang_or_a_crash_that_came_and_went_calls_for_control_runs() {
    let mut journal = journal(&[("a", "ENOMEM", None)]);
    let mut tried = first_case(&mut journal).clone();
    tried.outcome.symptoms = vec![crash()];
    assert_eq!(journal.unsteady(&tried), []);
    tried.unconfirmed = Some(crash());
    assert_eq!(journal.unsteady(&tried), [crash()]);
}

#[test]
fn a_bug_report_is_plain_and_has_a_program_only_where_one_fits() {
    let mut report = judge::report(&journal(&[("a top", "ENOMEM", Some("a"))]));
    report.findings[0].text = "a+0x1 [drv] a.c:7\n\u{1b}[2Jgone".into();
    let text = mail::text(&report);
    assert!(
        text.starts_with("Subject: [BUG] RDMA/rxe: reg_mr: memory was never freed (a)\n"),
        "{text}"
    );
    assert!(text.contains("\n  a+0x1 [drv] a.c:7\n") && text.contains("\tibv_reg_mr(pd, buffer,"));
    assert!(!text.contains(['\u{1b}', '@']));
    report.findings[0].case.fault = FaultKind::Copy;
    assert!(!mail::text(&report).contains("#include"));
    report.findings.clear();
    assert!(mail::text(&report).contains("no defect"));
}
