//! `rdmalab repro`, `rdmatrace bundle`, and what scenarios and `exec` gained for them.

#[path = "../common/mod.rs"]
mod common;
mod guests;
mod offline;

use std::fs;

use common::{Run, rdmalab};
use serde_json::Value;

/// Runs `rdmalab repro LOG OPTIONS...`.
fn repro(log: &str, options: &[&str]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, log).unwrap();
    rdmalab(&[&["repro", file.path().to_str().unwrap()], options].concat())
}

fn failures(run: &Run) -> Vec<Value> {
    let mut document: Value = serde_json::from_str(&run.file("repro.json")).unwrap();
    serde_json::from_value(document["failures"].take()).unwrap()
}

/// The file of a failure's best candidate.
fn scenario(failure: &Value) -> toml::Table {
    let path = failure["candidates"][0]["scenario"].as_str().unwrap();
    fs::read_to_string(path).unwrap().parse().unwrap()
}
