//! The result folder, and the published schema of `result.json`.

use std::{env, fs, io::Write};

use rdmalab_protocol::{Folder, read_observations};
use rdmalab_suites::result::Report;

#[test]
fn nothing_is_overwritten() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path();
    let read = |name| fs::read_to_string(path.join(name)).unwrap();
    fs::write(path.join("notes.txt"), "mine").unwrap();
    fs::write(path.join("summary.md"), "also mine").unwrap();

    let first = Folder::open(path).unwrap();
    first.write("summary.md", "draft").unwrap();
    first.write("summary.md", "first").unwrap();
    first.log("sub/log").unwrap().append(&1).unwrap();
    first.log("sub/log").unwrap().append(&2).unwrap();
    let busy = Folder::open(path).err().unwrap();
    assert!(busy.to_string().contains("another run"));
    drop(first);

    Folder::open(path).unwrap();
    assert_eq!(read("notes.txt"), "mine");
    assert_eq!(read("earlier-1/summary.md"), "also mine");
    assert_eq!(read("earlier-2/summary.md"), "first");
    assert_eq!(read("earlier-2/sub/log"), "1\n2\n");
    assert!(!path.join("summary.md").exists());
}

#[test]
fn observations_survive_a_torn_line_and_refuse_a_newer_schema() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = Folder::numbered(scratch.path(), "run").unwrap();
    let path = scratch.path().join("run-1/seen.jsonl");
    for value in [10, 20] {
        let mut log = folder.observations("seen.jsonl").unwrap();
        log.append(&value).unwrap();
    }
    let mut file = fs::File::options().append(true).open(&path).unwrap();
    file.write_all(b"3").unwrap();
    assert_eq!(read_observations::<u32>(&path).unwrap(), [10, 20]);

    for (text, complaint) in [
        ("{\"schema\":3}\n", "upgrade rdmalab"),
        ("{\"schema\":1}\n1\nx\n", "seen.jsonl:3"),
    ] {
        fs::write(&path, text).unwrap();
        let refusal = read_observations::<u32>(&path).unwrap_err();
        assert!(refusal.to_string().contains(complaint), "{refusal}");
    }
}

#[test]
fn the_published_schemas_are_current() {
    for (name, schema) in [
        ("result", schemars::schema_for!(Report)),
        ("scenario", rdmalab_suites::scenario::schema()),
    ] {
        let path = rdmalab_testing::project_root().join(format!("docs/{name}.schema.json"));
        let current = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if env::var_os("UPDATE_SCHEMA").is_some() {
            fs::write(&path, &current).unwrap();
        }
        assert!(
            fs::read_to_string(path).unwrap() == current,
            "run the tests once with UPDATE_SCHEMA=1"
        );
    }
}
