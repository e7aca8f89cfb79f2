//! What `compare` calls a difference, and what it doubts.

use rdmalab_protocol::kernel_log::Kind;
use rdmalab_suites::{
    result::{Comparison, sweep::Finding},
    sweep::{compare::compare, journal::Journal, judge},
};

use crate::made_up::{Row, crash, first_case, journal, journal_of, leak};

fn compared(old: &Journal, new: &Journal) -> (Comparison, Vec<Finding>) {
    let [old, new] = [old, new].map(judge::report);
    let [old_sweep, new_sweep] = [&old, &new].map(|report| report.sweep.as_ref().unwrap());
    compare((&old, old_sweep), (&new, new_sweep))
}

/// The kinds of what is new or changed, and how many findings are fixed.
fn difference(old: &[Row], new: &[Row]) -> (Vec<Kind>, usize) {
    difference_in("reg_mr", old, new)
}

fn difference_in(verb: &str, old: &[Row], new: &[Row]) -> (Vec<Kind>, usize) {
    let (comparison, findings) = compared(&journal_of(verb, old), &journal_of(verb, new));
    assert_eq!(comparison.doubts, [""; 0]);
    (
        findings.iter().map(|finding| finding.kind).collect(),
        comparison.fixed.len(),
    )
}

#[test]
fn compare_sees_new_fixed_and_changed() {
    let (clean, leaky) = (
        ("init reg", "ENOMEM", None),
        ("init reg", "ENOMEM", Some("init")),
    );
    assert_eq!(difference(&[clean], &[leaky]), (vec![Kind::Leak], 0));
    assert_eq!(difference(&[leaky], &[clean]), (vec![], 1));
    assert_eq!(difference(&[leaky], &[leaky]), (vec![], 0));
    assert_eq!(
        difference(&[clean], &[("init reg", "EINVAL", None)]),
        (vec![Kind::Changed], 0)
    );
}

#[test]
fn a_race_after_a_fault_in_rdma_cm_is_no_change() {
    for (verb, old, new, changes) in [
        ("rdma_accept", "success", "an error completion", 0),
        ("rdma_connect", "no completion", "success", 0),
        ("rdma_accept", "ENOMEM", "an error completion", 1),
        ("rdma_accept", "success", "ENOMEM", 1),
        ("post_send", "an error completion", "no completion", 1),
    ] {
        let (found, _) = difference_in(verb, &[("send", old, None)], &[("send", new, None)]);
        assert_eq!(found.len(), changes, "{verb}: {old}, then {new}");
    }
}

#[test]
fn compare_follows_a_renamed_or_inlined_function() {
    let old = [
        ("init reg", "ENOMEM", Some("init")),
        ("pin reg", "EFAULT", None),
    ];
    for (chain, place) in [("setup reg", "setup"), ("reg", "reg")] {
        let with = |errno| [(chain, errno, Some(place)), old[1]];
        assert_eq!(difference(&old, &with("ENOMEM")), (vec![], 0), "{chain}");
        assert_eq!(
            difference(&old, &with("EFAULT")),
            (vec![Kind::Changed], 0),
            "{chain}"
        );
    }
}

#[test]
fn a_second_path_to_a_known_leak_is_a_regression() {
    for second in ["map reg", "init reg"] {
        let with = |one, two| journal(&[("init reg", "ENOMEM", one), (second, "ENOMEM", two)]);
        let (leaky, old) = (Some("queue"), with(Some("queue"), None));
        for new in [with(leaky, leaky), with(None, leaky)] {
            let (_, found) = compared(&old, &new);
            assert_eq!(Vec::from_iter(found.iter().map(|f| f.case.nth)), [Some(2)]);
        }
        assert_eq!(compared(&with(leaky, leaky), &old).1, []);
    }
}

#[test]
fn a_known_leak_hides_no_other_on_the_same_path() {
    let old = journal(&[("init reg", "ENOMEM", Some("init"))]);
    let mut new = old.clone();
    first_case(&mut new).outcome.symptoms.push(leak("pin"));
    let (comparison, found) = compared(&old, &new);
    assert_eq!((comparison.unchanged, found.len()), (1, 1));
    assert_eq!(found[0].place.as_deref(), Some("pin"));

    let (comparison, found) = compared(&new, &old);
    let fixed = Vec::from_iter(comparison.fixed.iter().map(|f| f.place.as_deref()));
    assert_eq!((fixed, found), (vec![Some("pin")], vec![]));
    assert_eq!(compared(&new, &new).0.unchanged, 2);
}

#[test]
fn each_allocation_of_a_function_keeps_its_own_errno() {
    let rows =
        |chain, errnos: &[&'static str]| Vec::from_iter(errnos.iter().map(|&e| (chain, e, None)));
    let old = rows("open top", &["ENFILE", "ENOMEM"]);
    for (chain, errnos, changes) in [
        ("open top", &["ENOMEM", "ENOMEM"][..], 1),
        ("open top", &["ENOMEM", "ENFILE"], 1),
        ("open top", &["ENOMEM", "ENFILE", "ENOMEM"], 0),
        ("renamed top", &["ENOMEM", "ENOMEM"], 1),
        ("renamed top", &["ENOMEM", "ENFILE"], 0),
    ] {
        let (found, _) = difference(&old, &rows(chain, errnos));
        assert_eq!(found.len(), changes, "{chain}: {errnos:?}");
    }
}

#[test]
fn a_new_sweep_that_proves_less_is_doubted() {
    let old = journal(&[("init reg", "ENOMEM", None)]);
    let doubts = |spoil: fn(&mut Journal)| {
        let mut new = old.clone();
        spoil(&mut new);
        compared(&old, &new).0.doubts.join("\n")
    };
    let said = doubts(|new| first_case(new).unconfirmed = Some(crash()));
    assert!(said.contains("a crash that did not recur"), "{said}");
    let said = doubts(|new| new.start.identity.sites.push("init".into()));
    assert!(said.contains("`sites` is [\"init\"]"), "{said}");
    let said = doubts(|new| new.start.identity.tracer = Some("rdmatrace".into()));
    assert!(said.contains("`traced` is true"), "{said}");
    let said = doubts(|new| new.plan.as_mut().unwrap().inapplicable.push("ud".into()));
    assert!(
        said.contains("left out what the old one did not: ud"),
        "{said}"
    );
}
