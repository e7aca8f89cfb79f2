//! Other people's programs raise no alarm while healthy, and get the true cause once broken.
//! The long tests need `ci/clients/install`.

use std::collections::{BTreeMap, BTreeSet};

use rdmalab_testing::*;
use serde_json::json;

const CLIENT: &str = "harness/agent/clients/client";

/// The shipped alerts that fire in the half hour after the metrics change in this way.
fn alerts(scratch: &Scratch, before: &str, after: &str) -> BTreeSet<String> {
    let samples = |text: &str| {
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
            let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
            Some((
                format!(r#"{name}{{instance="node",job="tracer",{labels}"#),
                value.to_owned(),
            ))
        };
        BTreeMap::from_iter(text.lines().chain(["up 1"]).filter_map(sample))
    };
    let old = samples(before);
    let series = |(series, value): (String, String)| json!({"values": format!("{}x10 {value}x30", old.get(&series).map_or("_", |old| old)), "series": series});
    let silent = (1..40).map(
        |minute| json!({"expr": "ALERTS", "eval_time": format!("{minute}m"), "exp_samples": []}),
    );
    let test = json!({"interval": "1m", "input_series": Vec::from_iter(samples(after).into_iter().map(series)), "promql_expr_test": Vec::from_iter(silent)});
    let file = scratch.write(
        "alerts.json",
        &json!({"rule_files": [project_root().join("deploy/alerts.yml")], "tests": [test]})
            .to_string(),
    );
    let said = sh!("{scratch}/root/usr/bin/promtool test rules {file} 2>&1 || true");
    let fired = BTreeSet::from_iter(
        said.split("alertname=\"")
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap().into()),
    );
    assert!(said.contains("SUCCESS") || !fired.is_empty(), "{said}");
    fired
}

/// Runs a command line as a Slurm job, and gives its exit code.
fn job(id: usize, line: &str) -> i32 {
    exit_code(&format!(
        "export SLURM_JOB_ID={id}; ulimit -l unlimited; client=$PWD/{CLIENT}; cd /tmp; exec &>job-{id}; {line}"
    ))
}

/// Prints the metrics for the host. The ends of processes are recorded 2 s late.
fn keep_metrics(moment: &str) {
    sleep(4);
    scrape()
        .lines()
        .for_each(|line| println!("{moment} {line}"));
}

fn causes() -> Vec<String> {
    failed_jobs(RECORDS, "first/cause")
}

fn run_healthy_jobs(clients: &str, has_signatures: bool) {
    for (id, name) in clients.split(' ').enumerate() {
        assert_eq!(job(100 + id, &format!("$client {name}")), 0, "{name}");
    }
    assert_eq!(job(1, "fi_info -p verbs"), 0);
    assert_eq!(
        job(2, "ib_write_bw -F 127.0.0.1"),
        1,
        "a client with no server fails, though not of RDMA"
    );
    assert_eq!(
        job(3, "timeout 12 $client perftest 10000000"),
        124,
        "a job is cancelled as it sends"
    );
    keep_metrics("healthy");
    assert_eq!(causes(), [""; 0]);
    let (records, mut by_process) = (records(), BTreeMap::<_, Vec<_>>::new());
    for record in records
        .0
        .iter()
        .filter(|record| record["job"].is_object() && record["pid"].is_u64())
    {
        by_process
            .entry(record["pid"].as_u64())
            .or_default()
            .push(record);
    }
    assert!(!by_process.is_empty());
    for own in by_process.into_values() {
        assert!(own.len() <= 5 || !has_signatures, "{own:?}");
        assert_eq!(
            Vec::from_iter(own.iter().filter_map(|record| record["state"].as_str())),
            ["opened", "ended"]
        );
    }
}

/// The job that is running is older than the tracer, so its opening of the device was not seen.
fn cut_the_link() {
    let netdev = netdev();
    sh!("ip link set {netdev} down");
    within(30, || exit_code("rdmatrace check") == 1);
    sleep(2);
    assert_eq!(causes(), ["link_lost", "memlock_limit"]);
    sh!("ip link set {netdev} up");
    until(30, "rdmatrace check");
}

/// With no signatures, libfabric's search stands for the probes of a library's next release.
fn learn_from_a_good_job() {
    for (options, has_alarms) in [("", true), ("--known-good /tmp/good.jsonl", false)] {
        let tracer = Tracer::start(&format!("--probes none --no-signatures {options}"));
        sh!("fi_info -p verbs");
        assert_eq!(!tracer.stop().alarms().is_empty(), has_alarms, "{options}");
        sh!("cp {RECORDS} /tmp/good.jsonl");
    }
}

/// Gives the metrics of real jobs to the alert rules.
fn run_jobs(options: &str, clients: &str, has_signatures: bool) {
    let guest = Guest::new(options).prepare(|scratch| scratch.unpack("prometheus"));
    let printed = guest.run(|_| {
        let _shown = ShowOnFailure("/tmp/job-* /tmp/records.jsonl");
        sh!("chmod 666 /dev/infiniband/*");
        assert_eq!(exit_code("rdmatrace check"), 3, "with no tracer, it cannot tell");
        let _older = spawn!("ibv_rc_pingpong -p 18600 &>/dev/null");
        until(30, "rdma resource show pd | grep ibv_rc_pingpong");
        let tracer = Tracer::start(&format!("--metrics --keep-probes {}", if has_signatures { "" } else { "--no-signatures" }));
        keep_metrics("idle");
        run_healthy_jobs(clients, has_signatures);
        assert_eq!(job(4, "ulimit -l 4; HOME=/tmp setpriv --reuid=4000 --regid=4000 --clear-groups bash -s perftest <$client"), 1);
        keep_metrics("broken");
        assert_eq!(causes(), ["memlock_limit"]);
        assert!(succeeds("rdmatrace check"), "a user's mistake is no reason to drain");
        if lab_variable("DEVICE").starts_with("rxe") {
            cut_the_link();
        }
        tracer.stop();
        if has_signatures {
            learn_from_a_good_job();
        }
    });
    let [idle, healthy, broken] = ["idle ", "healthy ", "broken "].map(|moment| {
        Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix(moment))).join("\n")
    });
    assert_eq!(alerts(&guest.scratch, &idle, &healthy), [].into());
    assert_eq!(
        alerts(&guest.scratch, &healthy, &broken),
        ["RdmaCallsFailing".into()].into()
    );
}

const ALL: &str = "perftest libfabric ucx-debian ucx openmpi nccl nvme";

#[test]
fn no_healthy_job_fires_an_alert_and_a_broken_one_does() {
    run_jobs("", "perftest libfabric ucx-debian", true);
}

#[test]
#[ignore = "long"]
fn the_same_holds_for_every_client() {
    run_jobs(DEBIAN, ALL, true);
}

#[test]
#[ignore = "long"]
fn the_same_holds_without_signatures() {
    run_jobs(DEBIAN, ALL, false);
}

#[test]
fn a_part_of_the_suite_passes_without_signatures() {
    lab!("run clients/healthy clients/silent_peer --client libfabric --client ucx-debian --tracer 'rdmatrace --json --no-signatures' {}", extra_options()).exits(0);
}

#[test]
#[ignore = "long"]
fn the_suite_passes_with_and_without_signatures() {
    for option in ["", "--no-signatures"] {
        lab!(
            "run clients --tracer 'rdmatrace --json {option}' {DEBIAN} {}",
            extra_options()
        )
        .exits(0);
    }
}

/// Runs rdma-core's own tests.
#[test]
#[ignore = "long"]
fn the_tracer_changes_no_outcome_of_pyverbs() {
    let unpack = |scratch: &Scratch| {
        sh!("ci/install python3-pyverbs");
        scratch.unpack("python3-pyverbs");
        sh!(
            "mv {scratch}/root/usr/share/doc/rdma-core/tests {scratch} && gunzip {scratch}/tests/*.gz"
        );
    };
    Guest::new("").prepare(unpack).run(|scratch| {
        // The suite draws sizes and flags at random.
        let outcomes = || {
            let said = sh!("PYTHONPATH={scratch}:{scratch}/tests PYTHONHASHSEED=0 /usr/bin/python3 ci/guest-tests/programs/pyverbs_outcomes.py");
            let outcome = |line: &str| Some(Vec::from_iter(line.strip_prefix("outcome ")?.split(' ').take(2)).join(" "));
            Vec::from_iter(said.lines().filter_map(outcome))
        };
        let (without, tracer) = (outcomes(), Tracer::start(""));
        let (with, records) = (outcomes(), tracer.stop());
        let counts = ["passed", "failed", "skipped"].map(|word| (word, without.iter().filter(|line| line.ends_with(word)).count()));
        println!("{counts:?}");
        assert!(counts[0].1 >= 50 && records.reported() > 0);
        assert_eq!(with, without);
        assert_eq!(records.of_type("mismatch").count(), 0);
    });
}
