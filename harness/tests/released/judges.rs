//! With no kernel, every judge gives saved observations the result that was saved with them.

use rdmalab_protocol::overhead;
use rdmalab_suites::{
    accuracy::Scorer,
    gate::{
        budget::Budget,
        judge::{Against, Gate},
        thresholds::Thresholds,
    },
    overhead::{measured::Measured, summary::Observed},
    result::{GateReport, Report},
    sweep::{journal::Journal, judge},
};
use rdmalab_testing::rdmalab;
use serde_json::json;

use super::{exit_code, json, saved, word};
use crate::{assert_holds, observe};

#[test]
fn a_run_is_scored_as_it_was() {
    let score = observe(&saved("run"), Scorer::default()).finish();
    assert!(score.total.faults > 0);
    assert_holds(&json!(score), &json("run/result.json")["accuracy"], "run");
    assert_eq!(i32::from(score.verdict().exit_code()), exit_code("run"));
}

#[test]
fn sweeps_replays_merges_and_comparisons_are_judged_as_they_were() {
    let judged = |name| json!(judge::report(&Journal::read(&saved(name)).unwrap()));
    let command = |words: [&str; 3]| {
        let run = rdmalab(&[words[0], &word(words[1]), &word(words[2])]);
        run.exits(exit_code(words[0])).result()
    };
    for (name, mut result) in [
        ("shard-1", judged("shard-1")),
        ("replay", judged("replay")),
        ("merge", command(["merge", "shard-1", "shard-2"])),
        ("compare", command(["compare", "shard-1", "merge"])),
    ] {
        let old = json(&format!("{name}/result.json"));
        result["rdmalab"] = old["rdmalab"].clone();
        assert!(!old["findings"].as_array().unwrap().is_empty(), "{name}");
        assert_holds(&result, &old, name);
    }
}

#[test]
fn a_benchmark_and_a_gate_are_judged_as_they_were() {
    let measurements = |name| observe(&saved(name), Vec::<overhead::Observation>::new());
    let mut old = Report::read(&saved("bench")).unwrap();
    // It saved percentiles that its few calls could not show.
    for side in old
        .overhead
        .iter_mut()
        .flat_map(|row| [&mut row.baseline, &mut row.traced])
    {
        side.latency = side.latency.map(|all| all.supported_by(side.operations));
    }
    let measured = Measured::new(&measurements("bench"), "rdmatrace", &old.environment);
    assert_eq!((measured.verdict, measured.rows.len()), (old.verdict, 2));
    assert_holds(&json!(measured.rows), &json!(old.overhead), "bench");

    let old = Report::read(&saved("gate")).unwrap();
    let budget = Budget::load(&saved("budget.toml")).unwrap();
    budget.check_environment(&old.environment).unwrap();
    let old = old.overhead_details.gate.unwrap();
    let gate = Gate {
        cases: budget.levels.cases(),
        against: Against::Budget(budget.levels),
        thresholds: Thresholds {
            operation: old.threshold,
            ..Thresholds::default()
        },
        unit: old.unit,
    };
    let new = gate.report(Observed(&measurements("gate")), Default::default());
    let verdicts = |gate: &GateReport| {
        let rows = gate
            .rows
            .iter()
            .map(|row| (row.workload.clone(), row.verdict));
        (gate.verdict, gate.canary, gate.rounds, Vec::from_iter(rows))
    };
    assert_eq!(verdicts(&new), verdicts(&old));
    for (new, old) in new.rows.iter().zip(&old.rows) {
        let [new, old] = [new, old].map(|row| row.change.unwrap().share);
        assert!((new - old).abs() < 0.001, "{new}, not {old}");
    }
    assert!(new.tracer.is_empty() && new.accuracy.is_none());
}

#[test]
fn score_gives_each_saved_run_its_verdict_again() {
    // The first release kept no journal of `exec`.
    let exec = saved("exec/exec.jsonl").exists().then_some("exec");
    for name in ["run", "bench", "shard-1", "merge", "replay"]
        .into_iter()
        .chain(exec)
    {
        let mut score = std::process::Command::new(rdmalab_testing::program("rdmalab"));
        let output = score
            .args(["score", "--json", &word(name)])
            .output()
            .unwrap();
        let old = Report::read(&saved(name)).unwrap();
        assert_eq!(
            output.status.code(),
            Some(old.verdict.exit_code().into()),
            "{name}: {output:?}"
        );
        let scored: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        if old.sweep.is_some() {
            assert_holds(&scored["findings"], &json!(old.findings), name);
        }
    }
}
