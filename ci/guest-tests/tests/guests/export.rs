//! Filters, hostile process names, silence about healthy programs, and the metrics.

use nix::sys::signal::Signal;
use rdmalab_testing::*;

const HOSTILE_NAMES: &str = r#"for name in $'"}\n{"type":"x"}' $'\e[2J\r\\' $'\xff\xfe\xe2\x80\xae'; do failing -n "$name"; done"#;

fn filter() {
    sh!(
        "ip link add spare type dummy; ip link set spare up; rdma link add rxe1 type rxe netdev spare; mkdir -p /sys/fs/cgroup/{{job/step,job2}}"
    );
    let tracer = Tracer::start("--keep-probes --device rxe1 --cgroup /job");
    // Each process makes a different power of two of calls, so a sum says which were reported.
    for (cgroup, device, calls) in [
        ("job", 1, 1),
        ("job/step", 1, 2),
        ("job", 0, 4),
        ("job2", 1, 8),
    ] {
        sh!("echo 0 >/sys/fs/cgroup/{cgroup}/cgroup.procs; exec failing -d rxe{device} -c {calls}");
    }
    let records = tracer.stop();
    assert_eq!(records.reported(), 3);
    assert_eq!(
        records.reported_where(|incident| fields(incident, "cgroup device") == "/job/step rxe1"),
        2
    );

    sh!("mkfifo /tmp/go");
    let mut chosen = spawn!("read -r </tmp/go; exec failing -t 2");
    let tracer = Tracer::start(&format!("--keep-probes --pid {}", chosen.pid()));
    sh!("failing -c 4; echo >/tmp/go");
    assert_eq!(chosen.wait(), Some(0));
    let records = tracer.stop();
    assert_eq!(
        [
            records.reported(),
            records.reported_where(|incident| incident["pid"] == chosen.pid())
        ],
        [2, 2]
    );
    sh!("rdma link delete rxe1");
}

fn serve_and_call(server: &str, listing: &str, client: &str) {
    let mut server = spawn!("{server} &>/dev/null");
    until(60, &format!("{listing} | grep LISTEN"));
    sh!("{client} $RDMALAB_ADDRESS");
    assert_eq!(server.wait(), Some(0), "{client}");
}

fn run_healthy_programs() {
    sh!("ibv_devinfo -v");
    let pingpongs = ["rc", "uc", "ud", "srq"]
        .map(|kind| format!("ibv_{kind}_pingpong -g $RDMALAB_GID_INDEX -n 5 -s 512"));
    let perftests = ["write_bw", "send_lat", "read_bw", "atomic_lat"]
        .map(|kind| format!("ib_{kind} -F -x $RDMALAB_GID_INDEX -n 5"));
    for program in pingpongs.iter().chain(&perftests) {
        serve_and_call(program, "ss -ltn sport 18515", program);
    }
    serve_and_call(
        "rping -s -C 3",
        "rdma resource show cm_id",
        "rping -c -C 3 -V -a",
    );
}

#[test]
fn filters_hold_healthy_programs_raise_no_alarm_and_names_stay_text() {
    Guest::new("").run(|_| {
        filter();
        let tracer = Tracer::start("--keep-probes");
        run_healthy_programs();
        sh!("{HOSTILE_NAMES}");
        let records = tracer.stop();
        assert_eq!(distinct(records.alarms(), "verb"), ["create_cq"]);
        assert_eq!((records.reported(), records.of_type("x").count()), (3, 0));
        assert_eq!(
            records.reported_where(|incident| incident["comm"] == "\"}\n{\"type\":\"x\"}"),
            1
        );

        let mut plain = spawn!("exec rdmatrace --keep-probes &>/tmp/text");
        until(300, "failing -n canary; grep canary /tmp/text");
        sh!("{HOSTILE_NAMES}");
        plain.signal(Signal::SIGINT);
        assert_eq!(plain.wait(), Some(0));
        let text = std::fs::read_to_string("/tmp/text").unwrap();
        let is_plain = |line: &str| {
            !line.starts_with('{') && !line.contains(|c: char| c.is_control() || c == '\u{202e}')
        };
        assert!(
            text.contains("2J") && text.split('\n').all(is_plain),
            "{text}"
        );
    });
}

#[test]
#[ignore = "long"]
fn prometheus_scrapes_exact_counts_from_a_port_that_is_open_only_on_request() {
    Guest::new("").prepare(|scratch| scratch.unpack("prometheus")).run(|scratch| {
        let tracer = Tracer::start("--keep-probes");
        assert_eq!(sh!("ss -Hltn"), "");
        tracer.stop();
        let tracer = Tracer::start("--keep-probes --metrics");
        assert_eq!(sh!("ss -Hltn").split_whitespace().nth(3), Some(METRICS));
        let config = scratch.write("prometheus.yml", &format!("scrape_configs: [{{job_name: rdmatrace, scrape_interval: 3s, static_configs: [{{targets: ['{METRICS}']}}]}}]"));
        let programs = format!("{scratch}/root/usr/bin");
        let _server = spawn!("{programs}/prometheus --config.file={config} --storage.tsdb.path=/tmp/tsdb --web.listen-address=127.0.0.1:9090 2>/dev/null");
        let answer = |query: &str| {
            let said = sh!("{programs}/promtool query instant -o json http://127.0.0.1:9090 '{query}' || true");
            fields(&serde_json::from_str(&said).unwrap_or_default(), "0/value/1")
        };
        sh!(r#"failing -c 7 -n $'"}}\n\\'"#);
        within(180, || answer(r#"sum(rdmatrace_failures_total{verb="create_cq",errno="EINVAL"})"#) == "7");
        assert_eq!(answer("min_over_time(up[10m])"), "1");
        tracer.stop();
    });
}
