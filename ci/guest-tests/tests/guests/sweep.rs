//! Sweeps of the lab's rxe.

use std::{fs, process::Stdio, thread, time::Duration};

use rdmalab_protocol::FaultKind;
use rdmalab_suites::{result::Report, sweep::journal};
use rdmalab_testing::{lab, rdmalab};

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
            .filter(|line| line.starts_with("{\"ran\""))
            .count()
    };
    let mut first = rdmalab_testing::command(&arguments, &out)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while tried() < 3 {
        assert!(first.try_wait().unwrap().is_none(), "the sweep ended early");
        thread::sleep(Duration::from_millis(10));
    }
    first.kill().unwrap();
    first.wait().unwrap();
    let torn = fs::read_to_string(out.join(journal::FILE)).unwrap() + "{\"ra";
    fs::write(out.join(journal::FILE), torn).unwrap();

    let with_argument = [&arguments[..], &["--kernel-arg=nosmt"]].concat();
    let refused = rdmalab_testing::command(&with_argument, &out)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&refused.stderr);
    assert!(
        said.contains("its `kernel_args` is none, not nosmt"),
        "{said}"
    );
    assert_eq!(refused.status.code(), Some(2));

    let second = rdmalab_testing::command(&arguments, &out).output().unwrap();
    let said = String::from_utf8_lossy(&second.stderr);
    assert!(
        second.status.success() && said.contains("going on after"),
        "{said}"
    );
    let sweep = Report::read(&out).unwrap().sweep.unwrap();
    let cases: usize = sweep.by_fault.values().map(|tally| tally.cases).sum();
    assert_eq!((sweep.untried, tried()), (0, cases));
    assert!(sweep.by_verb["reg_mr"].fired > 3);

    let whole = scratch.path().join("whole");
    assert!(
        rdmalab_testing::command(&arguments, &whole)
            .output()
            .unwrap()
            .status
            .success()
    );
    // The allocators' state moves a verb's cost from boot to boot.
    let [resumed, unbroken] = [&out, &whole].map(|folder| {
        let mut report = Report::read(folder).unwrap();
        report.sweep.as_mut().unwrap().costs.clear();
        (report.verdict, report.findings, report.sweep)
    });
    assert_eq!(resumed, unbroken);

    let judged_again = lab!("score {}", out.display()).exits(0).result();
    assert_eq!(judged_again, serde_json::json!(Report::read(&out).unwrap()));

    // As if it were killed after its last case.
    fs::remove_file(out.join("result.json")).unwrap();
    let third = rdmalab_testing::command(&arguments, &out).output().unwrap();
    assert!(third.status.success() && !out.join("earlier-1/sweep.jsonl").exists());
    assert_eq!(
        (Report::read(&out).unwrap().sweep, tried()),
        (Some(sweep), cases)
    );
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
