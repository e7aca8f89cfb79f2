//! Seeded requests with one or two things wrong get a true cause or `unknown`, and none is hidden.

use rdmalab_testing::*;

/// Sends a connection through a port whose link is down.
fn use_a_dead_port() {
    sh!("ip link set lab1 down");
    until(
        10,
        "grep DOWN /sys/class/infiniband/$RDMALAB_DEVICE/ports/1/state",
    );
    sh!(
        "ip route del local $RDMALAB_ADDRESS dev {} table local",
        netdev()
    );
    let mut server = spawn!("ibv_rc_pingpong -g $RDMALAB_GID_INDEX &>/dev/null");
    until(30, "ss -Hltn | grep :18515");
    exit_code("ibv_rc_pingpong -g $RDMALAB_GID_INDEX 127.0.0.1");
    server.wait();
}

fn judge(requests: usize) {
    let seed = std::env::var("PROPTEST_RNG_SEED").unwrap_or("1".into());
    Guest::new("")
        .prepare(|scratch| scratch.compile("requests", "-libverbs -lpthread"))
        .run(|_| {
            let tracer = Tracer::start("--keep-probes");
            let asked = sh!("requests {requests} {seed} $RDMALAB_GID_INDEX");
            use_a_dead_port();
            let records = tracer.stop();
            let mut by_thread = std::collections::HashMap::<_, Vec<_>>::new();
            records.failures().for_each(|incident| {
                by_thread
                    .entry(incident["tid"].to_string())
                    .or_default()
                    .push(incident)
            });
            let (mut failed, mut explained) = (0, 0);
            // Each line is a thread, how many of its calls failed, and every cause that is true of them.
            for line in asked.lines() {
                let words = Vec::from_iter(line.split(' '));
                let (failures, alarms) = (
                    words[1].parse::<i64>().unwrap(),
                    by_thread.remove(words[0]).unwrap_or_default(),
                );
                let causes = Vec::from_iter(alarms.iter().map(|alarm| {
                    fields(alarm, "cause evidence/parameter")
                        .replace(" null", "")
                        .replace(' ', ":")
                }));
                assert!(
                    causes.iter().all(|cause| words[2..].contains(&&**cause)),
                    "{line}: {alarms:?}"
                );
                assert_eq!(
                    count(alarms.iter().copied()) as i64,
                    failures.max(0),
                    "{line}: {alarms:?}"
                );
                failed += usize::from(failures != 0);
                explained += usize::from(causes.iter().any(|cause| cause != "unknown"));
            }
            println!("{failed} of {requests} requests failed, and {explained} got a cause");
            assert!(explained > requests / 2);
            let connecting = records
                .0
                .iter()
                .filter(|record| fields(record, "comm verb") == "ibv_rc_pingpong modify_qp");
            assert_eq!(distinct(connecting, "cause"), ["link_lost"]);
        });
}

#[test]
fn of_600_requests() {
    judge(600);
}

#[test]
#[ignore = "long"]
fn of_10000_requests() {
    judge(10_000);
}
