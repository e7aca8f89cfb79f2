//! Records name their host and job, and `rdmatrace report` names the host that lost its link.

use std::{io::ErrorKind, net::TcpStream, thread};

use rdmalab_testing::*;

/// The first guest takes this address once it listens. An earlier call would be the job's first failure.
const SIGNAL: &str = "192.0.2.9";

fn run_rank() {
    let (rank, netdev) = (lab_variable("ADDRESS").replace("192.0.2.", ""), netdev());
    let job = format!(
        "env SLURM_JOB_ID=4711 SLURM_JOB_NAME=hunter2 RANK={rank} PADDING='{:>5000}' writer",
        "RANK=9"
    );
    let tracer = Tracer::start("--keep-probes");
    if rank == "1" {
        let mut server = spawn!("exec {job}");
        until(120, "rdma resource show cm_id | grep LISTEN");
        sh!("ip address add {SIGNAL}/32 dev {netdev}");
        within(300, || {
            sh!("cat /sys/class/infiniband/$RDMALAB_DEVICE/ports/1/hw_counters/rcvd_pkts")
                .parse::<u64>()
                .unwrap()
                > 200
        });
        sh!("ip link set {netdev} down");
        await_record(20, |record| record["event"] == "PORT_ERR");
        server.signal(nix::sys::signal::Signal::SIGTERM);
        server.wait();
    } else {
        within(300, || {
            TcpStream::connect((SIGNAL, 9))
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
        });
        sh!("timeout 120 {job} 192.0.2.1");
        await_record(20, |record| record["wc_status"] == "RETRY_EXC_ERR");
    }
    tracer.stop();
    print!("\n{}", read(RECORDS));
}

#[test]
fn a_cut_link_is_the_first_failure_and_the_peers_error_its_consequence() {
    let guest = Guest::new("").prepare(|scratch| scratch.compile("writer", "-libverbs -lrdmacm"));
    let (scratch, run_side) = (&guest.scratch, |side| {
        guest.run_with(&format!("--link {}:{side}", guest.scratch), |_| run_rank())
    });
    let printed = thread::scope(|scope| {
        let first = (!is_in_guest()).then(|| scope.spawn(|| run_side(1)));
        [run_side(2), first.unwrap().join().unwrap()]
    });
    for (index, text) in printed.iter().enumerate() {
        assert!(!text.contains("hunter2"));
        let records = Vec::from_iter(text.lines().filter(|line| line.starts_with('{')));
        scratch.write(&format!("records/{index}"), &(records.join("\n") + "\n"));
    }
    // A guest's clock is set to the second.
    let report: serde_json::Value = serde_json::from_str(&sh!(
        "rdmatrace report --clock-skew-ms 1000 --json {scratch}/records"
    ))
    .unwrap();
    assert_eq!(
        each(
            items(&report["jobs"]),
            "job first/host first/what first/cause"
        ),
        ["4711 lab-1 PORT_ERR link_lost"]
    );
    let others =
        items(&report["jobs"][0]["consequences"]).filter(|failure| failure["host"] == "lab-2");
    assert_eq!(
        each(others, "what rank peer"),
        ["RETRY_EXC_ERR 2 192.0.2.1"]
    );
}
