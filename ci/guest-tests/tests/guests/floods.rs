//! A tracer or a command that prints without end fails its trial, and loses no earlier result.

use std::fs;

use rdmalab_testing::{rdmalab_with, script};

const READY: &str = r#"echo '{"type":"ready"}'"#;

fn limited(arguments: &[&str]) -> rdmalab_testing::Run {
    let run = rdmalab_with(arguments, |command| {
        command.env("RDMALAB_OUTPUT_LIMIT", "2MiB");
    });
    assert_eq!(run.result()["verdict"], "fail", "{run:?}");
    run.exits(1)
}

#[test]
fn a_run_goes_on_after_a_flooding_command_and_stops_at_a_flooding_tracer() {
    let scratch = tempfile::tempdir().unwrap();
    let floods = format!("{READY}; until [ -e /tmp/flood-now ]; do sleep 0.1; done; exec yes");
    let tracer = script(scratch.path(), "tracer", &floods);
    let scenarios = [
        (
            "command = 'yes'",
            "fail",
            "the command printed more than the output limit of 2MiB",
        ),
        ("workload = 'pd'", "pass", ""),
        (
            "command = \"sh -c 'touch /tmp/flood-now; sleep 100'\"",
            "fail",
            "the tracer printed more than the output limit of 2MiB",
        ),
        ("workload = 'pd'", "inconclusive", "only 0 of 1 trials ran"),
    ];
    for (number, (text, ..)) in scenarios.iter().enumerate() {
        fs::write(scratch.path().join(format!("{number}.toml")), text).unwrap();
    }
    let result = limited(&["run", scratch.path().to_str().unwrap(), "--tracer", &tracer]).result();
    for (number, (_, verdict, note)) in scenarios.into_iter().enumerate() {
        let scenario = &result["accuracy"]["scenarios"][number];
        assert!(
            scenario["verdict"] == verdict && scenario["notes"].to_string().contains(note),
            "{scenario}"
        );
    }
}

#[test]
fn an_endless_line_fails_exec_and_an_endless_stream_fails_a_benchmark() {
    let scratch = tempfile::tempdir().unwrap();
    let line = script(
        scratch.path(),
        "line",
        &format!("{READY}; exec cat /dev/zero"),
    );
    let run = limited(&["exec", "--tracer", &line, "sleep", "100"]);
    assert!(
        run.stderr
            .contains("a line that is longer than the limit of 1MiB"),
        "{run:?}"
    );

    // So short a measurement could otherwise stop it before it floods.
    let floods = format!("trap '' INT; {READY}; exec yes >&2");
    let stream = script(scratch.path(), "stream", &floods);
    let run = limited(&["bench", "alloc_pd", "-n3", "--tracer", &stream]);
    assert!(
        run.stderr
            .contains("the tracer printed more than the output limit"),
        "{run:?}"
    );
}
