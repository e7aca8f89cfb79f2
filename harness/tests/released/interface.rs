//! The released commands, flags, exit codes, record fields and metrics still work.

use std::{collections::BTreeSet, os::unix::process::CommandExt, process::Command};

use rdmalab_testing::{program, rdmalab, rdmalab_with};
use serde_json::Value;

use super::{exit_code, json, saved, text, word};
use crate::assert_holds;

#[test]
fn every_command_takes_its_flags() {
    let flags = text("flags");
    let rows = Vec::from_iter(flags.lines().map(|line| line.split_once(": ").unwrap()));
    assert!(rows.len() > 200);
    for rows in rows.chunk_by(|one, next| one.0 == next.0) {
        let mut words = rows[0].0.split(' ');
        let mut command = Command::new(program("rdmalab"));
        command
            .arg0(words.next().unwrap())
            .args(words)
            .arg("--help");
        let help = String::from_utf8(command.output().unwrap().stdout)
            .unwrap()
            .replace(',', "");
        for (name, flag) in rows {
            let is_it = |line: &str| format!("{} ", line.trim()).starts_with(&format!("{flag} "));
            assert!(help.lines().any(is_it), "{name} {flag}");
        }
    }
}

#[test]
fn exit_codes_keep_their_meanings() {
    rdmalab(&["repro", &word("waivers.toml")]).exits(1);
    rdmalab(&["run", "no-such-suite"]).exits(2);
    rdmalab_with(
        &["run", "--target=ssh://nowhere", "default/healthy_send"],
        |command| {
            command.env("RDMALAB_SSH", "false");
        },
    )
    .exits(3);
    rdmalab(&["compare", &word("shard-1"), &word("merge")]).exits(4);
}

#[test]
fn a_diagnosis_keeps_its_fields() {
    let run = rdmalab_with(&["repro", "job.log", "--json"], |command| {
        command.current_dir(saved(""));
    });
    let mut old = json("repro/repro.json");
    for candidate in old["failures"][0]["candidates"].as_array_mut().unwrap() {
        let fields = candidate.as_object_mut().unwrap();
        fields.retain(|key, _| key != "run" && key != "scenario");
    }
    // The catalogue of causes may grow.
    let mut new: serde_json::Value = serde_json::from_str(&run.exits(0).stdout).unwrap();
    let known = old["failures"][0]["candidates"].as_array().unwrap().len();
    new["failures"][0]["candidates"]
        .as_array_mut()
        .unwrap()
        .truncate(known);
    assert_holds(&new, &old, "repro.json");
}

/// The path of every field, under the record's type.
fn fields(value: &Value, path: &str, all: &mut BTreeSet<String>) {
    let path = format!("{path}{}", value["type"].as_str().unwrap_or_default());
    for (key, inner) in value.as_object().into_iter().flatten() {
        all.insert(format!("{path}.{key}"));
        // Which kinds of probe are placed depends on the kernel.
        if key != "probes" {
            fields(inner, &format!("{path}.{key}"), all);
        }
    }
    (value.as_array().into_iter().flatten()).for_each(|inner| fields(inner, &path, all));
}

/// Each metric with its labels, and each field of a JSON line.
fn names(text: &str) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for line in text.lines() {
        match serde_json::from_str(line) {
            Ok(record) => fields(&record, "", &mut all),
            Err(_) if line.starts_with("# TYPE") => drop(all.insert(line.into())),
            Err(_) => all.extend(line.rsplit_once(' ').map(|(series, _)| series.into())),
        }
    }
    all
}

#[test]
fn the_tracer_keeps_its_fields_and_metrics() {
    let script = saved("../trace").display().to_string();
    let run = rdmalab(&["exec", "--no-tracer", &script]).exits(exit_code("tracer"));
    for name in ["metrics", "records.jsonl", "bundle.jsonl", "plan.json"] {
        let lines = run
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix(name));
        let new = names(&Vec::from_iter(lines.map(str::trim)).join("\n"));
        // A bundle's kernel log, and the counters that are not zero, come and go.
        let is_steady = |field: &&String| {
            !field.starts_with("kernel_log")
                && !field.contains(".counters.")
                && !field.contains(".environment.")
        };
        let old = names(&text(name));
        let gone = Vec::from_iter(old.difference(&new).filter(is_steady));
        assert!(old.len() > 5 && gone.is_empty(), "{name}: {gone:?}");
    }
}

#[test]
fn the_doctor_keeps_its_checks() {
    let run = rdmalab(&["doctor", "--json"]).exits(exit_code("doctor"));
    let [old, new] = [
        json("doctor.json"),
        serde_json::from_str(&run.stdout).unwrap(),
    ]
    .map(|report: Value| {
        let checks = report["checks"].as_array().unwrap().iter();
        let mut all = BTreeSet::from_iter(checks.map(|check| check["name"].to_string()));
        fields(&report, "", &mut all);
        all
    });
    assert!(old.is_subset(&new), "{new:?}");
}
