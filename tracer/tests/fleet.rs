//! `rdmatrace report`, on made-up records.

use std::{fs, process::Command};

use serde_json::{Value, json};

fn record(host: &str, second: f64, job: Option<&str>, mut fields: Value) -> String {
    fields["time"] = format!(
        "2026-01-01T00:{:02}:{:09.6}Z",
        (second / 60.0) as u32,
        second % 60.0
    )
    .into();
    (fields["host"], fields["device"]) = (host.into(), "mlx5_0".into());
    if let Some(job) = job {
        fields["job"] = serde_json::from_str(job).unwrap();
    }
    format!("{fields}\n")
}

const JOB: Option<&str> = Some(r#"{"slurm_job":"41","rank":3}"#);

fn retries() -> Value {
    json!({"type": "event", "wc_status": "RETRY_EXC_ERR", "peer": "192.0.2.7"})
}

fn port_down() -> Value {
    json!({"type": "event", "event": "PORT_ERR", "cause": "link_lost", "evidence": {"addresses": ["192.0.2.7"]}})
}

fn memlock() -> Value {
    json!({"type": "incident", "verb": "reg_mr", "errno": "ENOMEM", "cause": "memlock_limit"})
}

fn run(files: &[impl AsRef<[u8]>], options: &[&str]) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    for (number, bytes) in files.iter().enumerate() {
        fs::write(folder.path().join(number.to_string()), bytes).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_rdmatrace"));
    let output = command
        .current_dir(folder.path())
        .args(["report", "."])
        .args(options)
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

/// Each job as its name, the first host, and the hosts that are too close, consequences and others.
fn verdicts(files: &[String]) -> Vec<String> {
    let report = |files: &[String]| {
        serde_json::from_str::<Value>(&run(files, &["--json"]).1).unwrap()["jobs"].take()
    };
    let jobs = report(files);
    assert_eq!(
        jobs,
        report(&Vec::from_iter(files.iter().rev().cloned())),
        "the order of the files matters"
    );
    let hosts = |list: &Value| {
        String::from_iter(
            list.as_array()
                .unwrap()
                .iter()
                .map(|it| it["host"].as_str().unwrap()),
        )
    };
    let line = |job: &Value| {
        format!(
            "{} {} [{}] [{}] [{}]",
            job["job"].as_str().unwrap_or("-"),
            job["first"]["host"].as_str().unwrap(),
            hosts(&job["too_close"]),
            hosts(&job["consequences"]),
            hosts(&job["others"])
        )
    };
    jobs.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_lost_link_is_first_though_its_host_names_no_job_and_says_so_late() {
    let files = [
        record("a", 10.0, JOB, retries()),
        record("b", 10.9, None, port_down()),
        record("c", 12.0, JOB, memlock()),
    ];
    assert_eq!(verdicts(&files), ["41 b [] [a] [c]"]);
}

#[test]
fn a_port_that_the_job_never_used_or_that_fell_long_before_is_not_blamed() {
    let elsewhere = json!({"type": "event", "event": "PORT_ERR"});
    let files = [
        record("a", 1000.0, JOB, retries()),
        record("b", 1.0, None, port_down()),
        record("c", 999.0, None, elsewhere),
    ];
    assert_eq!(verdicts(&files), ["- b [] [] [c]", "41 a [] [] []"]);
    assert!(run(&files, &[]).1.contains("This host only noticed"));
}

#[test]
fn clocks_decide_only_beyond_their_skew() {
    let apart = |seconds: f64| {
        [
            record("a", 5.0, JOB, memlock()),
            record("b", 5.0 + seconds, JOB, memlock()),
        ]
    };
    assert_eq!(verdicts(&apart(0.05)), ["41 a [b] [] []"]);
    assert_eq!(verdicts(&apart(0.2)), ["41 a [] [] [b]"]);
    assert!(
        run(&apart(0.2), &["--clock-skew-ms", "500"])
            .1
            .contains("too close")
    );
}

#[test]
fn the_pods_of_one_job_belong_together() {
    let pod = |name| format!(r#"{{"pod":"{name}-uid","pod_name":"{name}"}}"#);
    let files = [
        record("a", 9.0, Some(&pod("train-master-0")), retries()),
        record("b", 1.0, Some(&pod("train-worker-12")), memlock()),
        record("c", 3.0, Some(&pod("eval-0")), retries()),
    ];
    assert_eq!(verdicts(&files), ["train b [] [a] []", "eval c [] [] []"]);
}

#[test]
fn a_bad_file_is_named_and_costs_only_itself() {
    let good = record("a\u{1b}[2J", 1.0, JOB, memlock());
    let wide = format!("\u{feff}{}", good.replace('\n', "\r\n"));
    let files = [
        format!("{good}{}", &good[..40]).into_bytes(),
        b"\x1f\x8b\x08 not records\n".into(),
        br#"{"type":"incident","verb":"reg_mr","errno":"EIO"}"#.into(),
        wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("Jan 01 node rdmatrace[7]: {good}rdmatrace: a warning\n").into_bytes(),
    ];
    let (code, text) = run(&files, &[]);
    for wanted in [
        "./0: line 2 is truncated",
        "./1: holds no record",
        "./2: line 1 has no time",
        "records: 3",
        "cause: memlock_limit",
    ] {
        assert!(text.contains(wanted), "{wanted}: {text}");
    }
    assert!(
        code == Some(0)
            && !text.contains(['\u{1b}'])
            && !text.contains("./3")
            && !text.contains("./4"),
        "{text}"
    );
    assert_eq!(run(&files[1..2], &[]).0, Some(2));
}
