//! With no kernel, every judge gives saved observations the result that was saved with them.

use std::path::Path;

use rdmalab::{
    accuracy::{observation::Observation, score::Scorer},
    result::{Executed, Report, read_observations},
    sweep::journal::Journal,
};
use rdmalab_analysis::{
    gate::{
        budget::Budget,
        judge::{Against, Gate},
    },
    overhead::measured::Measured,
    repro::{self, Seen},
    sweep::judge,
};
use rdmalab_protocol::{Observer, Verdict, overhead};
use serde_json::{Value, json};

use crate::{assert_holds, common::rdmalab, exit_code, json, saved, text, word};

fn observe<O: Observer>(folder: &Path, mut observer: O) -> O {
    for observation in read_observations(&folder.join(O::FILE)).unwrap() {
        observer.observe(observation);
    }
    observer
}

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

/// Release 0.1 kept no journal of `exec` or `repro`. Those in `journals/` are of the same commands.
#[test]
fn exec_and_repro_are_judged_as_they_were() {
    let journals = saved("../journals");
    let old = Report::read(&saved("exec")).unwrap();
    let was = old.exec.unwrap();
    let (command, tracer) = (was.command.clone(), was.tracer.clone());
    let executed = observe(
        &journals,
        Executed {
            command,
            tracer,
            ..Executed::default()
        },
    );
    assert_eq!(
        (json!(executed), executed.verdict(&Ok(()))),
        (json!(was), old.verdict)
    );

    let mut reader = rdmalab_logs::Reader::default();
    reader
        .stream("job.log", text("job.log").as_bytes())
        .unwrap();
    let failure = reader.finish().unwrap().failures.remove(0);
    let observations = observe(&journals, Vec::<Observation>::new());
    let trials = observations.chunk_by(|_, next| !matches!(next, Observation::Begin { .. }));
    let mut trials = trials.skip(1).map(Seen::of);
    let mut natural = trials.next().unwrap().compare(&failure);
    assert_eq!(repro::verdict(&[(&natural, false)]), Verdict::Fail);
    natural.add_remedy(trials.next().unwrap());
    assert_eq!(repro::verdict(&[(&natural, false)]), Verdict::Pass);
    let outcomes = [natural]
        .into_iter()
        .chain(trials.map(|seen| seen.compare(&failure)));
    let candidates = json("repro/repro.json")["failures"][0]["candidates"].take();
    let runs = candidates
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["run"].clone());
    assert_holds(
        &json!(Vec::from_iter(outcomes)),
        &Value::from_iter(runs),
        "repro",
    );
}
