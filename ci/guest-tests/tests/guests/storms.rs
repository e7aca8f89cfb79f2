//! No reader and no client holds up the tracer. Counts stay exact, and memory flat, under storms of failures.

use std::{io::Write, net::TcpStream};

use nix::sys::signal::Signal;
use rdmalab_testing::*;

/// Starts a tracer whose reader then stops reading.
fn start_with_a_stalled_reader() -> (Tracer, Background) {
    sh!("mkfifo /tmp/pipe");
    let reader = spawn!("exec cat /tmp/pipe >>{RECORDS}");
    let tracer = Tracer::launch("--keep-probes --metrics", "/tmp/pipe").ready();
    reader.signal(Signal::SIGSTOP);
    (tracer, reader)
}

fn stall(qps: u64) {
    Guest::new("")
        .prepare(|scratch| scratch.compile("bad_keys", "-libverbs"))
        .run(|_| {
            sh!("dmesg --console-off");
            let (mut tracer, mut reader) = start_with_a_stalled_reader();
            let mut idle = Vec::from_iter((0..100).map(|_| TcpStream::connect(METRICS).unwrap()));
            idle[99].write_all(b"GET /met").unwrap();
            assert!(
                sh!("curl -sSf --noproxy '*' --max-time 5 http://{METRICS}/metrics")
                    .ends_with("# EOF")
            );
            sh!("bad_keys {qps} $RDMALAB_GID_INDEX");
            within(30, || {
                metric("events_total", "") + metric("lost_total", "kind=\"event\"") >= qps
            });
            sh!("failing -c 10000 -m");
            assert!(metric("lost_total", "kind=\"output\"") > 0);
            println!("{} KiB resident", tracer.resident_kib());
            assert!(tracer.resident_kib() <= MOST_RESIDENT_KIB);
            tracer.process.signal(Signal::SIGTERM);
            within(20, || tracer.process.has_ended());
            assert_eq!(tracer.process.wait(), Some(0));
            assert!(complaints().contains("records were not written"));
            reader.signal(Signal::SIGCONT);
            reader.wait();
            assert_eq!(
                records().0.len(),
                read(RECORDS).lines().count(),
                "a line is not whole"
            );
        });
}

#[test]
fn errors_of_300_qps_are_counted_while_nothing_is_read() {
    stall(300);
}

#[test]
#[ignore = "long"]
fn errors_of_20000_qps_are_counted_while_nothing_is_read() {
    stall(20_000);
}

/// `failing` with these options makes a quarter of the calls. Each opening of the device makes one benign failure.
fn storm(options: &str, calls: u64, opens: u64, stalls: bool) {
    Guest::new("").run(|_| {
        let (tracer, reader) = match stalls {
            true => {
                let (tracer, reader) = start_with_a_stalled_reader();
                (tracer, Some(reader))
            }
            false => (Tracer::start("--metrics"), None),
        };
        let resident = [(); 4].map(|()| {
            sh!("failing {options}");
            tracer.resident_kib()
        });
        assert!(
            resident[3] <= MOST_RESIDENT_KIB.min(resident[1] + 512),
            "{resident:?}"
        );
        assert_eq!(
            metric("failures_total", "\"create_cq\"") + metric("failures_total", "\"reg_mr\""),
            calls
        );
        reader
            .iter()
            .for_each(|reader| reader.signal(Signal::SIGCONT));
        tracer.stop();
        if let Some(mut reader) = reader {
            reader.wait();
        }
        let records = records();
        assert!(records.reported() <= calls);
        assert_eq!(
            records.reported() + count(records.probes()) + count(records.of_type("lost")),
            calls + opens
        );
    });
}

#[test]
#[ignore = "long"]
fn a_million_failures_of_64_threads_are_all_accounted_for() {
    storm("-t 64 -c 3908", 1_000_448, 4, false);
}

#[test]
#[ignore = "long"]
fn the_same_holds_while_nothing_is_read() {
    storm("-t 64 -c 3908 -m", 1_000_448, 4, true);
}

#[test]
#[ignore = "long"]
fn the_same_holds_for_10000_processes() {
    storm("-p 2500", 10_000, 10_000, false);
}
