//! Every released file opens whole.

use std::{fs, process::Command};

use rdmalab_protocol::{Observation, input::Source, overhead, read_observations};
use rdmalab_suites::{
    result::Report,
    scenario::{self, finding as replay},
    sweep::{entry::Entry, journal, waiver},
};
use rdmalab_testing::{program, rdmalab};
use rdmatrace_model::{bundle::Part, job::Stamp, record::Record};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{json, saved, text, word};
use crate::assert_holds;

#[test]
fn the_result_of_each_command_opens_whole_and_gives_a_report() {
    for name in [
        "run", "exec", "repro", "bench", "gate", "shard-1", "merge", "compare", "replay",
    ] {
        let report = Report::read(&saved(name)).unwrap();
        assert_holds(&json!(report), &json(&format!("{name}/result.json")), name);
        let run = rdmalab(&["report", &word(name), "--format=html,markdown,csv,junit"]).exits(0);
        assert!(run.file("report.md").contains(&report.environment.kernel));
    }
}

fn assert_lines_hold<T: Serialize>(name: &str, read: Vec<T>, first: usize) {
    let text = text(name);
    let lines = text
        .lines()
        .skip(first)
        .map(|line| serde_json::from_str(line).unwrap());
    assert!(!read.is_empty(), "{name}");
    assert_holds(&json!(read), &Value::Array(lines.collect()), name);
}

fn assert_journal_holds<T: Serialize + DeserializeOwned>(name: &str) {
    assert_lines_hold(name, read_observations::<T>(&saved(name)).unwrap(), 1);
}

#[test]
fn every_journal_opens_whole() {
    assert_journal_holds::<Observation>("run/observations.jsonl");
    assert_journal_holds::<overhead::Observation>("bench/overhead.jsonl");
    assert_journal_holds::<Entry>("shard-1/sweep.jsonl");
}

#[test]
fn records_and_bundles_open_whole() {
    let read = |line: &str| match serde_json::from_str(line).unwrap_or(Record::Other) {
        Record::Other => json!(serde_json::from_str::<Part>(line).unwrap()),
        record => {
            let mut stamp = json!(serde_json::from_str::<Stamp>(line).unwrap());
            let fields = stamp.as_object_mut().unwrap();
            fields.append(json!(record).as_object_mut().unwrap());
            stamp
        }
    };
    for name in ["records.jsonl", "run/incidents.jsonl", "bundle.jsonl"] {
        assert_lines_hold(name, text(name).lines().map(read).collect(), 0);
    }
    for name in ["records.jsonl", "bundle.jsonl"] {
        let run = rdmalab(&["repro", &word(name), "--json"]).exits(0);
        let found: Value = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!(
            found["failures"][0]["candidates"][0]["cause"],
            "memlock_zero"
        );
    }
}

#[test]
fn scenarios_mean_what_they_did() {
    let observations = read_observations(&saved("run/observations.jsonl")).unwrap();
    let begun = observations.into_iter().filter_map(|seen| match seen {
        Observation::Begin { trial, .. } => Some(*trial),
        _ => None,
    });
    let trials = Vec::from_iter(begun.filter(|trial| trial.scenario.ends_with(".toml")));
    assert_eq!(trials.len(), 2);
    let environment = Report::read(&saved("run")).unwrap().environment;
    for trial in trials {
        let read = scenario::parse(&trial.scenario, text(&trial.scenario).as_bytes()).unwrap();
        let planned = rdmalab_suites::scenario::trials::listed(&read, (&environment).into());
        assert_eq!(json!(planned), json!([trial]));
    }
    let mut check = Command::new(program("rdmalab"));
    check.args(["run", "--check", &word("scenarios"), &word("repro")]);
    let output = check.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let files = ["scenarios", "repro"].map(|name| fs::read_dir(saved(name)).unwrap());
    let files = files
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    let scenarios = files.filter(|path| path.extension().is_some_and(|end| end == "toml"));
    assert_eq!(
        String::from_utf8_lossy(&output.stdout).lines().count(),
        scenarios.count()
    );
}

#[test]
fn findings_and_waivers_mean_what_they_did() {
    let finding = Report::read(&saved("merge")).unwrap().findings.remove(0);
    let file = saved("merge").join(&finding.scenario);
    let replays = replay::read(&[Source::open(&file).unwrap()]).unwrap();
    assert_eq!(replays[0].planned.case, finding.case);
    let merged = rdmalab(&["merge", &word("shard-1"), &word("shard-2")]);
    assert_eq!(
        merged.file(&finding.scenario),
        fs::read_to_string(file).unwrap()
    );

    let waivers = waiver::read(Some(&saved("waivers.toml"))).unwrap();
    assert_eq!(waivers.len(), 1);
    assert_eq!(
        waivers,
        journal::Journal::read(&saved("shard-1"))
            .unwrap()
            .start
            .waivers
    );
}
