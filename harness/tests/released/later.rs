//! The formats that 094293b was the first to store.

use std::{fs, os::unix::process::CommandExt, process::Command};

use rdmalab_protocol::{Observation, Observer, Verdict, read_observations};
use rdmalab_suites::{
    repro::judge::TrialObservations,
    result::{Executed, Report},
    sweep::bisection::{self, Bisection},
};
use rdmalab_testing::{program, rdmalab, rdmalab_with};
use serde_json::{Value, json};

use super::{json, saved, text, word};
use crate::{assert_holds, observe};

#[test]
fn recognisers_read_a_log_as_they_did() {
    let words = [
        "repro",
        "store.log",
        "--recognisers=recognisers.toml",
        "--json",
    ];
    let run = rdmalab_with(&words, |command| {
        command.current_dir(saved(""));
    });
    let [new, old] = [&run.exits(0).stdout, &text("recognised.json")].map(|text| {
        let mut failure = serde_json::from_str::<Value>(text).unwrap()["failures"][0].take();
        json!([
            failure["verb"].take(),
            failure["errno"].take(),
            failure["candidates"][0]["why"]
        ])
    });
    assert_eq!((&new, &old[0]), (&old, &json!("reg_mr")));
}

#[test]
fn a_fleets_report_keeps_its_fields() {
    let mut command = Command::new(program("rdmalab"));
    command.arg0("rdmatrace").current_dir(saved(""));
    let output = command
        .args(["report", "--json", "records.jsonl"])
        .output()
        .unwrap();
    let new = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(json("report.json")["jobs"].as_array().unwrap().len(), 1);
    assert_holds(&new, &json("report.json"), "report.json");
}

#[test]
fn a_bisection_opens_whole_and_can_go_on() {
    let report = Report::read(&saved("bisect")).unwrap();
    assert_holds(&json!(report), &json("bisect/result.json"), "bisect");
    rdmalab(&["report", &word("bisect")]).exits(0);
    let journal = format!("bisect/{}", Bisection::FILE);
    let read: Vec<bisection::BisectEntry> = read_observations(&saved(&journal)).unwrap();
    let text = text(&journal);
    let lines = text
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_holds(&json!(read), &lines.collect(), &journal);

    let bisection = observe(&saved("bisect"), Bisection::default());
    assert_eq!(bisection.commits, report.bisect.unwrap().commits);
    let terms = bisection.terms.unwrap();
    let mut now = terms.clone();
    now.kernel = "lab-1".into();
    assert!(terms.is_like(&now));
}

#[test]
fn a_cached_kernel_is_found_under_the_same_key_and_is_not_built_again() {
    let cache = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xf")
        .arg(saved("cache.tar.xz"))
        .current_dir(&cache);
    assert!(tar.status().unwrap().success());
    let mut entries = fs::read_dir(cache.path().join("kernels")).unwrap();
    let entry = entries.next().unwrap().unwrap().path();
    let mut command = Command::new(program("rdmalab"));
    command.args(["kernel", "--kernel", &word("linux")]);
    let output = command.env("RDMALAB_CACHE", cache.path()).output().unwrap();
    let said = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(said, [format!("{}\n", entry.display()), String::new()]);
}

#[test]
fn exec_and_repro_are_judged_as_they_were() {
    let old = Report::read(&saved("exec")).unwrap();
    let was = old.exec.unwrap();
    let (command, tracer) = (was.command.clone(), was.tracer.clone());
    let executed = Executed {
        command,
        tracer,
        ..Executed::read(&saved("exec")).unwrap()
    };
    assert_eq!(
        (json!(executed), executed.verdict(&Ok(()))),
        (json!(was), old.verdict)
    );

    let mut reader = rdmalab_logs::Reader::default();
    reader
        .stream("job.log", text("job.log").as_bytes())
        .unwrap();
    let failure = reader.finish().unwrap().failures.remove(0);
    let observations = observe(&saved("repro"), Vec::<Observation>::new());
    let trials = observations.chunk_by(|_, next| !matches!(next, Observation::Begin { .. }));
    let mut trials = trials.skip(1).map(TrialObservations::of);
    let mut natural = trials.next().unwrap().compare(&failure);
    assert_eq!(
        rdmalab_suites::repro::judge::verdict(&[(&natural, false)]),
        Verdict::Fail
    );
    natural.add_remedy(trials.next().unwrap());
    assert_eq!(
        rdmalab_suites::repro::judge::verdict(&[(&natural, false)]),
        Verdict::Pass
    );
    let outcomes = [natural]
        .into_iter()
        .chain(trials.map(|seen| seen.compare(&failure)));
    let candidates = json("repro/repro.json")["failures"][0]["candidates"].take();
    let runs = candidates.as_array().unwrap().iter().map(|one| {
        let mut run = one["run"].clone();
        // This comes from the candidate, and not from what was observed.
        run.as_object_mut().unwrap().remove("shows").unwrap();
        run
    });
    assert_holds(
        &json!(Vec::from_iter(outcomes)),
        &Value::from_iter(runs),
        "repro",
    );
}
