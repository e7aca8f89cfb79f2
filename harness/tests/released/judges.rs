//! With no kernel, every judge gives saved observations the result that was saved with them.


use rdmalab_analysis::{
    accuracy::Scorer,
    gate::{
        budget::Budget,
        judge::{Against, Gate},
    },
    overhead::measured::Measured,
    result::{Report},
    sweep::{journal::Journal, judge},
};
use rdmalab_protocol::overhead;
use serde_json::json;

use super::{exit_code, json, saved, word};
use crate::{assert_holds, common::rdmalab, observe};

#[test]
fn a_run_is_scored_as_it_was() {
    let score = observe(&saved("run"), Scorer::default()).finish();
    assert!(score.total.faults > 0);
    assert_holds(&json!(score), &json("run/result.json")["accuracy"], "run");
    assert_eq!(i32::from(score.verdict().exit_code()), exit_code("run"));
}

#[test]
fn sweeps_replays_merges_and_comparisons_are_judged_as_they_were() {
    let judged =
        |name, judge: fn(&Journal) -> Report| json!(judge(&Journal::read(&saved(name)).unwrap()));
    let command = |words: [&str; 3]| {
        let run = rdmalab(&[words[0], &word(words[1]), &word(words[2])]);
        run.exits(exit_code(words[0])).result()
    };
    for (name, mut result) in [
        ("shard-1", judged("shard-1", judge::report)),
        ("replay", judged("replay", judge::replayed)),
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
    let old = Report::read(&saved("bench")).unwrap();
    let measured = Measured::new(&measurements("bench"), "rdmatrace", &old.environment);
    assert_eq!((measured.verdict, measured.rows.len()), (old.verdict, 2));
    assert_holds(&json!(measured.rows), &json!(old.overhead), "bench");

    let old = Report::read(&saved("gate")).unwrap();
    let budget = Budget::load(&saved("budget.toml")).unwrap();
    budget.check_environment(&old.environment).unwrap();
    let old = old.overhead_details.gate.unwrap();
    let gate = Gate {
        cases: budget.added.keys().copied().collect(),
        against: Against::Budget(budget),
        threshold: old.threshold,
    };
    let names = [old.against.clone(), old.candidate.clone()];
    assert_holds(
        &json!(gate.report(&measurements("gate"), names, old.unit)),
        &json!(old),
        "gate",
    );
}
