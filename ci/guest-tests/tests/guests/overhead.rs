//! `bench` and `gate`, as a user runs them. Stand-in tracers keep this quick: the real one is
//! measured by the gate that `ci/test` runs.

use std::{fs, path::Path, process::Command};

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use rdmalab_testing::{rdmalab, rdmalab_with, script};
use serde_json::Value;

/// Reports both canaries, with a kprobe on each of the functions that it is given. The canaries
/// come from the one process in the meter's cgroup.
const PROBING: &str = r#"
cd /sys/kernel/tracing
echo 0 > options/record-cmd
for function; do echo "p:standin/probe $function" >> kprobe_events; done
echo 1 > events/standin/enable
finish() {
    echo 0 > events/standin/enable
    : > kprobe_events
    read -r pid < /sys/fs/cgroup/workload_meter/cgroup.procs
    for call in '"create_cq","errno":"EINVAL"' '"dealloc_pd","errno":"EBUSY"'; do
        echo "{\"type\":\"incident\",\"verb\":$call,\"tid\":$pid,\"first_ns\":0,\"last_ns\":0}"
    done
    exit
}
trap finish INT
echo '{"type":"ready"}'
while :; do sleep 100000; done"#;
const IDLE: &str = r#"sh -c 'echo {\"type\":\"ready\"}; exec sleep 100000'"#;

/// A tracer that no workload reaches, and one that every alloc_pd does.
fn free_and_costly(folder: &Path) -> (String, String) {
    let path = script(folder, "probing", PROBING);
    (
        format!("{path} rxe_resize_cq"),
        format!("{path} rxe_alloc_pd"),
    )
}

fn row<'a>(result: &'a Value, workload: &str, tracer: &str) -> Option<&'a Value> {
    let mut rows = result["overhead"].as_array().unwrap().iter();
    rows.find(|row| row["workload"] == workload && row["tracer"] == tracer)
}

#[test]
fn bench_finds_a_hook_where_it_is_and_refuses_a_peer_that_is_not_attached() {
    let folder = tempfile::tempdir().unwrap();
    let (_, costly) = free_and_costly(folder.path());
    let line = "bench control data send_lat/ud send_bw/64/ud/qps=2/depth=4 reg_mr/threads=2 \
                read_lat/rate=1000 --size 1KiB --iters 9 --rounds 2 --peers=function_graph";
    let mut words: Vec<&str> = line.split_whitespace().collect();
    let idle = format!("idle={IDLE}");
    words.extend([
        "--tracer",
        &costly,
        "--peer",
        &idle,
        "--peer-ready",
        "idle=ready",
    ]);
    let run = rdmalab(&words).exits(4);
    let result = run.result();

    assert_eq!(
        result["overhead"].as_array().unwrap().len(),
        24 * 2,
        "{}",
        run.stdout
    );
    let added = |workload, tracer| {
        row(&result, workload, tracer).unwrap()["added"]
            .as_f64()
            .unwrap()
    };
    assert!(added("alloc_pd", "probing") > 100.0, "{}", run.stdout);
    assert!(
        added("write_lat/1KiB", "probing").abs() < 50.0,
        "{}",
        run.stdout
    );
    assert!(
        added("alloc_pd", "function_graph") > 10_000.0,
        "{}",
        run.stdout
    );
    assert!(
        run.stdout
            .contains("not measured: idle: the kernel shows no hook"),
        "{}",
        run.stdout
    );

    let paced = &row(&result, "read_lat/1KiB/rate=1000", "probing").unwrap()["baseline"];
    let rate = paced["operations_per_giga_unit"].as_f64().unwrap();
    assert!((1000.0..1150.0).contains(&rate), "{rate}");
    let log = run.file("latency.hlog");
    let is_ours = |entry| matches!(entry, Ok(LogEntry::Interval(h)) if h.tag().unwrap().as_str() == "alloc_pd:probing");
    assert!(IntervalLogIterator::new(log.as_bytes()).any(is_ours));
}

#[test]
fn budgets_pass_their_own_tracer_and_fail_a_costlier_one() {
    let folder = tempfile::tempdir().unwrap();
    let (free, costly) = free_and_costly(folder.path());
    let budget = folder.path().join("new/budget.toml");
    let gate =
        |more: &[&str]| rdmalab(&[&["gate", "--budget", budget.to_str().unwrap()], more].concat());

    assert!(gate(&[]).exits(2).stderr.contains("--update-budget"));
    let run = gate(&["alloc_pd", "--update-budget", "--tracer", &free]).exits(0);
    assert!(
        run.stdout.contains("alloc_pd, p99.5") && !run.stdout.contains("PASS"),
        "{}",
        run.stdout
    );
    assert!(run.result()["gate"].is_null() && !run.out.join("junit.xml").exists());
    let written = fs::read_to_string(&budget).unwrap();
    assert!(
        gate(&["reg_mr"])
            .exits(2)
            .stderr
            .contains("has no budget for reg_mr")
    );

    let run = gate(&["--tracer", &costly]).exits(1);
    assert_eq!(run.result()["gate"]["rows"][0]["verdict"], "fail");
    assert!(run.file("junit.xml").contains(r#"failures="1""#));
    assert!(run.file("summary.md").contains(r"| alloc\_pd | fail |"));
    assert!(
        run.stdout
            .contains("in kprobes in rxe_alloc_pd, from 0.00 to 1.00 hits"),
        "{}",
        run.stdout
    );

    let run = gate(&["--update-budget", "--tracer", IDLE]).exits(1);
    assert!(
        run.stdout.contains("did not report the canary"),
        "{}",
        run.stdout
    );
    assert_eq!(fs::read_to_string(&budget).unwrap(), written);

    fs::write(&budget, written.replace("rxe", "siw")).unwrap();
    let run = gate(&["--tracer", &free]).exits(2);
    assert!(
        run.stderr.contains("provider is rxe here and siw there"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_tracer_passes_against_a_costlier_baseline() {
    let folder = tempfile::tempdir().unwrap();
    let (free, costly) = free_and_costly(folder.path());
    let run = rdmalab(&[
        "gate",
        "alloc_pd",
        "write_lat",
        "--baseline",
        &costly,
        "--tracer",
        &free,
    ]);
    let result = run.exits(0).result();
    assert!(
        result["gate"]["rows"][0]["change"]["share"]
            .as_f64()
            .unwrap()
            < -0.01
    );
}

/// Its records come late, and an interrupt ends it with the rest unprinted.
const SLOW: &str =
    r#"rdmatrace --json --probes none | while read -r line; do sleep 0.5; echo "$line"; done"#;

#[test]
fn the_canary_waits_for_a_slow_tracer() {
    let folder = tempfile::tempdir().unwrap();
    let slow = script(folder.path(), "slow", SLOW);
    let result = rdmalab(&["bench", "alloc_pd", "--rounds", "2", "--tracer", &slow])
        .exits(0)
        .result();
    assert_eq!(result["rounds_rebooted"], true);
    // The tracer is a child of the script, and its maps count all the same.
    assert!(result["tracers"][0]["bpf_map_bytes"].as_u64().unwrap() > 4 << 20);
}

#[test]
fn a_tracer_that_is_still_working_gets_longer_to_start() {
    let folder = tempfile::tempdir().unwrap();
    // A patience of 12 s gives a tracer that only waits 24 s, on a host that is not slow.
    let busy =
        r#"timeout 30 sh -c 'while :; do :; done'; echo '{"type":"ready"}'; exec sleep 1000"#;
    let busy = script(folder.path(), "busy", busy);
    let patience = |command: &mut Command| _ = command.env("RDMALAB_PATIENCE_SECONDS", "12");
    rdmalab_with(&["exec", "--tracer", &busy, "--", "true"], patience).exits(0);
}

#[test]
fn bad_input_is_refused_before_a_guest_boots() {
    for (line, complaint) in [
        ("bench reg_rm", "did you mean `reg_mr`?"),
        ("bench reg_mr -s 64KB", "in 1000s or in 1024s"),
        (
            "bench write_lat --rate 1 -n 5000",
            "the seconds of write_lat/rate=1 must be from 0 to 120",
        ),
        (
            "bench write_bw -s 1G -q 64",
            "the buffers must be from 0B to 64GiB",
        ),
        (
            "bench full --threads 1,2,3,4,5,6,7,8 -s 1,2,3,4,5,6,7,8 -q 1,2,3,4,5",
            "workloads must be from 1 to 1000",
        ),
        ("bench alloc_pd --qp 2", "none of the chosen workloads"),
        ("bench alloc_pd --perftest", "needs a data workload"),
        ("bench --peer strace", "NAME=COMMAND"),
        (
            "bench --peers --peer strace=ls",
            "two tracers are named strace",
        ),
        ("bench --peer-ready a=b", "no --peer is named a"),
        ("gate --threshold 1", "a positive percentage"),
        ("gate --baseline a --update-budget", "cannot be used with"),
        (
            "gate --tracer strace --tracer-ready .",
            "reports its canary",
        ),
    ] {
        let run = rdmalab(&line.split(' ').collect::<Vec<_>>()).exits(2);
        assert!(run.stderr.contains(complaint), "{line}: {}", run.stderr);
        assert!(!run.out.exists(), "{line}");
    }
}
