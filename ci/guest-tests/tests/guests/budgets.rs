//! The real tracer against the project's budgets, and against other tracers.

use rdmalab_testing::*;

#[test]
fn the_tracer_is_within_its_budgets() {
    lab!("gate {}", extra_options()).exits(0);
}

/// The gate's scenarios come between the first traced turn and the first untraced one, and leave spare keys.
#[test]
#[ignore = "long"]
fn the_tracer_is_within_its_budgets_on_mlx5() {
    let run = lab!("gate --provider mlx5 {}", extra_options()).exits(0);
    assert_eq!(
        run.file("console.log").matches("CQ error").count(),
        1,
        "only events/cq_overrun overruns a CQ"
    );
    let journal = Records::parse(&run.file("overhead.jsonl"));
    let traced = journal
        .of_type("sample")
        .filter(|line| !line["tracer"].is_null() && line["workload"] == "reg_mr");
    let costs = Vec::from_iter(traced.map(|line| line["sample"]["steps"][0][0].as_u64().unwrap()));
    assert!(
        costs.iter().max().unwrap() - costs.iter().min().unwrap() <= 300,
        "{costs:?}"
    );
}

/// It needs two idle cores.
#[test]
#[ignore = "long"]
fn a_benchmark_tells_a_global_lock_from_the_same_work_without_one() {
    let scratch = Scratch::default();
    scratch.compile("worse", "");
    let (tracer, work) = ("rdmatrace --json --probes none", "rxe_alloc_pd 1000000");
    let run = lab!(
        "bench alloc_pd --threads 1,2 --clock wall --rounds 8 -n 2000 --tracer '{tracer}' \
        --peer 'lock={scratch}/worse lock {work} -- {tracer}' --peer 'no_lock={scratch}/worse nolock {work} -- {tracer}'"
    );
    println!("{}", run.stdout);
    let result = run.result();
    let kept = |tracer: &str, bound: usize| {
        let row = items(&result["scaling"]["rows"])
            .find(|row| row["tracer"] == tracer && row["threads"] == 2);
        row.unwrap()["ci95"][bound].as_f64().unwrap()
    };
    assert!(kept("lock", 1) < kept("no_lock", 0).min(1.0));
}

/// A kretprobe would not see an override, so the lab must choose another mechanism.
#[test]
fn a_tracer_on_kretprobes_sees_each_fault() {
    let run = lab!(
        "run default/fmod_ret default/mr --site ib_umem_get --tracer 'rdmatrace --json --probes none --hook ib_umem_get --returns kretprobe'"
    );
    assert_eq!(run.exits(0).result()["accuracy"]["exact"]["value"], 1.0);
}

#[test]
#[ignore = "long"]
fn other_tracers_detect_every_fault_through_their_adapters() {
    for name in ["bpftrace", "function_graph"] {
        // They give no causes, which one scenario expects.
        let run = rdmalab_line(
            &format!("run default --tracer examples/tracers/{name}"),
            &[("RDMALAB_TRACER_SECONDS", "600")],
        )
        .exits(1);
        let accuracy = run.result()["accuracy"].take();
        assert_eq!(accuracy["detected"], accuracy["faults"]);
        println!("{name}: {}", sh!("ci/summarise {}", run.out.display()));
    }
}

/// A threshold that no interval can clear makes the gate play every round.
#[test]
#[ignore = "long"]
fn a_slow_tracer_on_kretprobes_reports_both_canaries_in_every_turn() {
    let scratch = Scratch::default();
    let slow = script(
        scratch.path(),
        "slow",
        r#"rdmatrace --json --probes none --entries kretprobe | while read -r line; do sleep 0.1; echo "$line"; done"#,
    );
    let run = lab!("gate alloc_pd -n 10 --own-threshold 1000% --threshold 0.000001% --max-rounds 50 --baseline {slow} --tracer {slow}").exits(4);
    assert_eq!(
        run.file("overhead.jsonl").matches("both canaries").count(),
        100
    );
}
