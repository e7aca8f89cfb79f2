//! Scenarios of clients, and the judge of their jobs.

use rdmalab_protocol::{Ending, Observation, Verdict};
use rdmalab_suites::{accuracy::score, scenario::parse};
use serde_json::{Value, json};

use crate::made_up::{SITES, begin_scenario, fired};

const MEMLOCK: &str = "[[expect]]\ncause = 'memlock_limit'";

fn failure(origin: &str, cause: &str) -> Value {
    json!({"type": "incident", "verb": "reg_mr", "errno": "EIO", "origin": origin, "cause": cause})
}

/// The verdict and the notes on a job of one process, which has `failure` and exits with `own_code`.
fn judged(tables: &str, failure: Value, own_code: u8, jobs_code: u8) -> (Verdict, String) {
    let records = [
        json!({"type": "process", "state": "opened"}),
        failure,
        json!({"type": "process", "state": "ended", "exit_code": own_code}),
    ];
    let lines = records.into_iter().zip(1..).map(|(mut record, at_ns)| {
        record["time"] = format!("2026-01-01T00:00:0{at_ns}Z").into();
        (record["host"], record["pid"], record["tid"]) = ("a".into(), 7.into(), 7.into());
        (record["first_ns"], record["last_ns"]) = (at_ns.into(), at_ns.into());
        Observation::Line {
            at_ns,
            text: record.to_string(),
        }
    });
    let end = Observation::End(Box::new(Ending {
        exit_code: Some(jobs_code),
        ..Ending::default()
    }));
    let begin = [
        begin_scenario(&format!("clients = 'nccl'\n{tables}")),
        fired(7, 0, 0),
    ];
    let score = score(Vec::from_iter(begin.into_iter().chain(lines).chain([end])));
    let notes = score.scenarios[0]
        .notes
        .iter()
        .map(|note| note.text.as_str());
    (score.verdict(), Vec::from_iter(notes).join("; "))
}

#[test]
fn a_job_is_judged_by_its_first_failure_in_the_report() {
    let fault = format!("[[fault]]\nsite = '{}'\nvalue = 'EIO'", SITES[0]);
    let either = format!("{MEMLOCK}\n[[expect]]\nerrno = 'EIO'");
    let (memlock, other) = (
        || failure(SITES[0], "memlock_limit"),
        || failure(SITES[1], "unknown"),
    );
    for (tables, failure, codes, verdict, note) in [
        (
            "",
            other(),
            (0, 0),
            Verdict::Pass,
            "nccl: the job ended well",
        ),
        ("", other(), (1, 0), Verdict::Fail, "false alarm"),
        (
            "",
            other(),
            (1, 1),
            Verdict::Fail,
            "no fault or expectation says why",
        ),
        (MEMLOCK, memlock(), (1, 1), Verdict::Pass, "(memlock_limit)"),
        (MEMLOCK, other(), (1, 1), Verdict::Fail, "not met"),
        (MEMLOCK, memlock(), (0, 1), Verdict::Fail, "missed"),
        (
            MEMLOCK,
            memlock(),
            (0, 0),
            Verdict::Inconclusive,
            "was to fail",
        ),
        (&either, other(), (1, 1), Verdict::Pass, "(unknown)"),
        (&fault, memlock(), (1, 1), Verdict::Pass, SITES[0]),
        (&fault, other(), (1, 1), Verdict::Fail, "wrong origin"),
    ] {
        let (found, notes) = judged(tables, failure, codes.0, codes.1);
        assert!(
            found == verdict && notes.contains(note),
            "{tables} {codes:?}: {found:?}: {notes}"
        );
    }
}

#[test]
fn what_a_client_cannot_take_is_refused() {
    for (text, said) in [
        ("clients = ['nccl', 'ncl']", "1: `ncl` is not a client"),
        ("clients = []", "1: the list is empty"),
        (
            "workload = 'mr'\nclients = 'ucx'",
            "2: `clients` takes the place",
        ),
        ("clients = 'ucx'\nthreads = 2", "2: a client takes only"),
        (
            "clients = 'ucx'\niterations = 1",
            "2: iterations must be from 5",
        ),
        (
            "clients = 'ucx'\n[[expect]]\nexit_code = 1",
            "do not describe a client's first failure",
        ),
    ] {
        let error = parse("s.toml", text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
}
