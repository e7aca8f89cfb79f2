//! Sweeps: comparing, merging and waiving on made-up journals, and resuming in real guests.

mod common;

use std::{fs, path::Path, process::Stdio, thread, time::Duration};

use common::{RDMALAB, rdmalab};
use proptest::{prelude::*, test_runner::RngSeed};
use rdmalab::{
    error::Verdict,
    result::{Folder, Report},
    sweep::{
        case::{Case, FaultKind},
        compare::compare,
        journal::{self, Journal, Observation, Outcome, Plan, Planned, Symptom, Tried},
        judge,
        report::{Kind, Shard},
    },
};
use serde_json::json;

/// A failed allocation: the chain from its site outwards, the errno, and what it leaks.
type Row<'a> = (&'a str, &'a str, Option<&'a str>);

fn journal(rows: &[Row]) -> Journal {
    journal_of("reg_mr", rows)
}

fn journal_of(verb: &str, rows: &[Row]) -> Journal {
    let start = json!({
        "identity": {"rdmalab": "0", "build": "b", "provider": "rxe", "workloads": [], "sites": [], "core": false},
        "environment": {"kernel": "6.12", "kernel_config": "", "provider": "rxe", "device": "rxe0",
            "clock": "instructions", "accelerator": "tcg", "arch": "x86_64", "cpus": 1, "memory_mib": 1, "qemu": ""},
        "seed": 1, "strict": false, "waivers": [], "options": [],
    });
    let mut journal = Journal::new(serde_json::from_value(start).unwrap());
    let mut plan = Plan::default();
    for (nth, &(chain, answer, leak)) in (1..).zip(rows) {
        let chain: Vec<_> = chain.split(' ').map(String::from).collect();
        let case = Case {
            site: chain[0].parse().ok(),
            callee: Some("kmalloc".into()),
            nth: Some(nth),
            ..Case::new("mr", FaultKind::Allocation)
        };
        let symptom = leak.map(|place| Symptom {
            kind: Kind::Leak,
            what: "memory was never freed".into(),
            place: Some(place.into()),
            verb: None,
            text: String::new(),
        });
        let outcome = Outcome {
            fired: true,
            chain: chain.clone(),
            answer: Some(answer.into()),
            origin: chain.clone(),
            symptoms: symptom.into_iter().collect(),
            lacks: None,
        };
        plan.cases.push(Planned {
            case: case.clone(),
            verb: Some(verb.into()),
            chain,
        });
        journal.add(Observation::Tried(Box::new(Tried {
            case,
            outcome,
            alone: true,
            traced: true,
            unconfirmed: None,
        })));
    }
    (journal.plan, journal.costs) = (Some(plan), Some([("reg_mr".into(), 100)].into()));
    journal
}

/// The kinds of what is new or changed, and how many findings are fixed.
fn difference(old: &[Row], new: &[Row]) -> (Vec<Kind>, usize) {
    difference_in("reg_mr", old, new)
}

fn difference_in(verb: &str, old: &[Row], new: &[Row]) -> (Vec<Kind>, usize) {
    let [old, new] = [old, new].map(|rows| judge::report(&journal_of(verb, rows)));
    let [old_sweep, new_sweep] = [&old, &new].map(|report| report.sweep.as_ref().unwrap());
    let (comparison, findings) = compare((&old, old_sweep), (&new, new_sweep));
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
fn only_real_faults_decide_the_verdict() {
    let verdict = |leak, fault, strict| {
        let mut journal = journal(&[("a", "ENOMEM", None), ("b", "ENOMEM", leak)]);
        let mut tried = journal.tried.pop_last().unwrap().1;
        tried.case.fault = fault;
        journal.plan.as_mut().unwrap().cases[1].case.fault = fault;
        journal.add(Observation::Tried(Box::new(tried)));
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

fn save_shard(whole: &Journal, index: u32, count: u32, parent: &Path) -> String {
    let (mut part, shard) = (whole.clone(), Shard { index, count });
    part.start.shard = Some(shard);
    part.tried.retain(|_, tried| shard.holds(&tried.case));
    let folder = Folder::numbered(parent, "shard").unwrap();
    part.write(&mut folder.observations(journal::FILE).unwrap())
        .unwrap();
    folder.path().display().to_string()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn merged_shards_give_the_result_of_one_run(picks in prop::collection::vec((0..3usize, 0..4usize), 1..30), count in 1..6u32) {
        let (chains, leaks) = (["a top", "b a top", "top"], [None, None, Some("a"), Some("b")]);
        let rows: Vec<_> = picks.iter().map(|&(chain, leak)| (chains[chain], "ENOMEM", leaks[leak])).collect();
        let (whole, scratch) = (journal(&rows), tempfile::tempdir().unwrap());
        let shards: Vec<_> = (1..=count).rev().map(|index| save_shard(&whole, index, count, scratch.path())).collect();
        let merged = rdmalab(&["merge"].into_iter().chain(shards.iter().map(String::as_str)).collect::<Vec<_>>());
        prop_assert_eq!(merged.result(), json!(judge::report(&whole)));
    }
}

#[test]
fn merge_refuses_a_missing_repeated_foreign_or_unfinished_shard() {
    let scratch = tempfile::tempdir().unwrap();
    let whole = journal(&[("a", "ENOMEM", None); 12]);
    let (mut foreign, mut unfinished) = (whole.clone(), whole.clone());
    foreign.start.identity.build = "other".into();
    unfinished.tried.clear();
    let shard = |journal, index, count| save_shard(journal, index, count, scratch.path());
    for (second, complaint) in [
        (shard(&whole, 2, 3), "a shard is missing: 3/3"),
        (shard(&whole, 1, 3), "given twice"),
        (shard(&whole, 2, 2), "one of 2, not of 3"),
        (shard(&foreign, 2, 3), "its build is \"other\""),
        (shard(&unfinished, 2, 3), "unfinished"),
    ] {
        let refusal = rdmalab(&["merge", &shard(&whole, 1, 3), &second]).exits(2);
        assert!(refusal.stderr.contains(complaint), "{}", refusal.stderr);
    }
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
fn a_sweep_goes_on_after_kill_9_with_each_case_once() {
    let scratch = tempfile::tempdir().unwrap();
    let out = scratch.path().join("out");
    let arguments = [
        "sweep",
        "--workload=mr",
        "--site=rxe_reg_user_mr",
        "--no-tracer",
        "-j1",
        "--shard=1/2",
    ];
    let tried = || {
        let text = fs::read_to_string(out.join(journal::FILE)).unwrap_or_default();
        text.lines()
            .filter(|line| line.starts_with("{\"tried\""))
            .count()
    };
    let _slot = common::guest_slot();
    let mut first = common::command(&arguments, &out)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while tried() < 3 {
        assert!(first.try_wait().unwrap().is_none(), "{RDMALAB} ended early");
        thread::sleep(Duration::from_millis(10));
    }
    first.kill().unwrap();
    first.wait().unwrap();
    let torn = fs::read_to_string(out.join(journal::FILE)).unwrap() + "{\"tri";
    fs::write(out.join(journal::FILE), torn).unwrap();

    let second = common::command(&arguments, &out).output().unwrap();
    let said = String::from_utf8_lossy(&second.stderr);
    assert!(
        second.status.success() && said.contains("going on after"),
        "{said}"
    );
    let sweep = Report::read(&out).unwrap().sweep.unwrap();
    let cases: usize = sweep.by_fault.values().map(|tally| tally.cases).sum();
    assert_eq!((sweep.untried, tried()), (0, cases));
    assert!(sweep.by_verb["reg_mr"].fired > 3);
}

#[test]
fn a_fault_after_traffic_hits_the_call_that_it_was_aimed_at() {
    let scope = ["--workload=cm_traffic", "--site=rxe_post_send", "-j1"];
    let run = rdmalab(&[&["sweep", "--no-tracer"], &scope[..]].concat());
    let sweep = Report::read(&run.out).unwrap().sweep.unwrap();
    let in_teardown: Vec<_> = (sweep.answers.iter())
        .filter(|answer| answer.case.fault == FaultKind::Function)
        .filter(|answer| answer.verb.as_deref() == Some("rdma_destroy_id"))
        .collect();
    assert!(!in_teardown.is_empty(), "{}", run.stdout);
    for answer in in_teardown {
        assert!(answer.chain.contains("ucma_destroy_id"), "{answer:?}");
    }
}
