//! On mlx5, the failures that no system call shows, and the faults that `rdmatrace check` names.

use rdmalab_testing::*;
use serde_json::Value;

fn on_mlx5(faults: &str, probes: &str, body: impl FnOnce()) {
    let guest = Guest::new(&format!("--provider mlx5 {DEBIAN} {faults}"))
        .prepare(|scratch| scratch.compile("hanging", "-libverbs"));
    guest.run(|_| {
        let (tracer, _shown) = (
            Tracer::start(&format!("--probes {probes} --metrics")),
            ShowOnFailure(RECORDS),
        );
        body();
        tracer.stop();
    });
}

/// Kills the server of job 2, whose completion error must then have its job. `inside` runs a
/// command in the job's namespace. One small write at a time leaves the model free to answer commands.
fn lose_peer(inside: &str) {
    let perftest = format!("{inside} ib_write_bw -F -D 600 -u 8 -s 64 -t 1 -Q 1");
    let mut server = spawn!("exec {perftest} &>/dev/null");
    until(60, &format!("{inside} ss -Hltn sport 18515 | grep ."));
    let _client = spawn!("SLURM_JOB_ID=2 {perftest} 127.0.0.1 &>/dev/null");
    until(
        60,
        &format!("{inside} rdma resource show qp | grep 'RC state RTS.*ib_write_bw'"),
    );
    sleep(3);
    server.kill();
    await_record(60, |record| {
        record["wc_status"].is_string() && record["job"]["slurm_job"] == "2"
    });
}

/// Why `rdmatrace check` would drain the host, or cannot tell.
fn reasons() -> Vec<String> {
    let answer: Value = serde_json::from_str(&sh!("rdmatrace check --json || true")).unwrap();
    each(items(&answer["faults"]), "reason")
        .into_iter()
        .chain(answer["doubt"].as_str().map(String::from))
        .collect()
}

fn has_reason(reason: &str) -> bool {
    reasons().contains(&reason.into())
}

#[test]
#[ignore = "long"]
fn kernel_clients_lost_peers_and_stuck_verbs_have_records() {
    on_mlx5("", "none", || {
        let commands = || {
            sh!("cat /sys/kernel/debug/mlx5/*/commands/*/n")
                .lines()
                .map(|count| count.parse::<u64>().unwrap())
                .sum::<u64>()
        };
        let before = commands();
        sleep(20);
        assert!(
            commands() - before <= 60,
            "an idle host sends too many commands"
        );
        assert!(
            scrape()
                .lines()
                .any(|line| line.starts_with("rdmatrace_port_errors_total")
                    && line.contains("out_of_buffer"))
        );
        sh!("modprobe nvme_rdma");
        exit_code(
            "echo transport=rdma,traddr=192.0.2.1,trsvcid=4420,nqn=nqn.2014-08.org.nvmexpress.discovery >/dev/nvme-fabrics",
        );
        await_record(30, |record| {
            fields(record, "cause evidence/kernel_client") == "no_listener nvme_rdma"
        });
        lose_peer("");
        let mut stuck = spawn!("SLURM_JOB_ID=1 exec hanging");
        await_record(90, |record| {
            fields(record, "type verb job/slurm_job") == "stuck reg_mr 1"
                && items(&record["stack"]).any(|frame| frame == "ib_umem_get")
        });
        assert_eq!(
            reasons(),
            [""; 0],
            "the verb only waits for the program's own memory"
        );
        stuck.kill();
        await_record(30, |record| {
            fields(record, "state job/slurm_job") == "ended 1"
        });
        let mut jobs = failed_jobs(RECORDS, "job");
        jobs.retain(|job| job != "null");
        assert_eq!(jobs, ["1", "2"]);
    });
}

/// The device goes into a namespace, as an SR-IOV plugin moves a VF.
#[test]
#[ignore = "long"]
fn a_device_inside_a_pod_is_followed() {
    on_mlx5("", "none", || {
        let (netdev, inside) = (netdev(), "ip netns exec pod");
        sh!("ip address flush dev {netdev} scope global; rdma system set netns exclusive; ip netns add pod
             ip link set {netdev} netns pod; rdma dev set $RDMALAB_DEVICE netns pod
             ip -n pod address add $RDMALAB_ADDRESS/24 dev {netdev}; ip -n pod link set lo up; ip -n pod link set {netdev} up");
        until(
            60,
            &format!("{inside} ibv_devinfo -v | grep $RDMALAB_ADDRESS"),
        );
        assert_eq!(sh!("ls /sys/class/infiniband"), "");
        sleep(2);
        lose_peer(inside);
        exit_code(&format!(
            "{inside} bash -c 'ib_write_bw -F -x 20 & sleep 5; ib_write_bw -F -x 20 127.0.0.1'"
        ));
        await_record(30, |record| {
            fields(record, "verb cause") == "modify_qp empty_gid_slot"
        });
        sh!("ip netns delete pod");
        until(60, "test -e /sys/class/infiniband/$RDMALAB_DEVICE");
        sleep(2);
        assert_eq!(reasons(), [""; 0]);
    });
}

/// Only a probe tells that firmware was silent.
#[test]
#[ignore = "long"]
fn a_flapping_link_and_silent_firmware_are_faults_until_a_reset() {
    on_mlx5(
        "--fault ALLOC_PD@firmware:timeout:nth=1 --fault RST2INIT_QP@firmware:fatal:nth=1",
        "errors",
        || {
            let netdev = netdev();
            for state in ["down", "up"].repeat(3) {
                sh!("ip link set {netdev} {state}");
                within(30, || has_reason("port_down") == (state == "down"));
            }
            assert_eq!(reasons(), ["link_flapping"]);
            exit_code("ibv_rc_pingpong");
            within(10, || has_reason("firmware_silent"));
            let _crashing = spawn!("ibv_rc_pingpong &>/dev/null");
            await_record(60, |record| {
                fields(record, "event cause") == "DEVICE_FATAL device_fault"
            });
            until(60, "rdmatrace check");
        },
    );
}
