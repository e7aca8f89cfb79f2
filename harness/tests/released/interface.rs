//! The released commands, flags and exit codes still work. The guest tests check record fields and metrics.

use std::{os::unix::process::CommandExt, process::Command};

use rdmalab_testing::{program, rdmalab, rdmalab_with};

use super::{json, saved, text, word};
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
