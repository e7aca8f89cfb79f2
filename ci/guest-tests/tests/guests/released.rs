//! The record fields, metrics and checks of the last release are all still there.

use std::collections::BTreeSet;

use rdmalab_testing::{project_root, rdmalab, read};
use serde_json::Value;

fn saved(name: &str) -> String {
    read(
        project_root()
            .join("harness/tests/released/094293b")
            .join(name),
    )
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
    let run = rdmalab(&["exec", "--no-tracer", "harness/tests/released/trace"]).exits(0);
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
        let old = names(&saved(name));
        let gone = Vec::from_iter(old.difference(&new).filter(is_steady));
        assert!(old.len() > 5 && gone.is_empty(), "{name}: {gone:?}");
    }
}

#[test]
fn the_doctor_keeps_its_checks() {
    let run = rdmalab(&["doctor", "--json"]).exits(0);
    let [old, new] = [saved("doctor.json"), run.stdout].map(|text| {
        let report: Value = serde_json::from_str(&text).unwrap();
        let checks = report["checks"].as_array().unwrap().iter();
        let mut all = BTreeSet::from_iter(checks.map(|check| check["name"].to_string()));
        fields(&report, "", &mut all);
        all
    });
    assert!(old.is_subset(&new), "{new:?}");
}
