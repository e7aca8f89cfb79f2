//! The tracer names what it lacks, changes nothing for good, and lets the RDMA stack unload and load.

use nix::sys::signal::Signal;
use rdmalab_testing::*;

fn definitions() -> usize {
    sh!("cat /sys/kernel/tracing/kprobe_events").lines().count()
}

/// Waits until the tracer's latest list of what it cannot see is, or is not, empty.
#[track_caller]
fn await_missing(seconds: u64, is_empty: bool) -> Vec<String> {
    let latest = || {
        records()
            .of_type("missing")
            .last()
            .map(|record| each(items(&record["missing"]), "what"))
    };
    within(seconds, || {
        latest().is_some_and(|list| list.is_empty() == is_empty)
    });
    latest().unwrap()
}

fn driver() -> &'static str {
    if lab_variable("DEVICE").starts_with("mlx5") {
        "mlx5_ib"
    } else {
        "rdma_rxe"
    }
}

fn load_stack() {
    sh!("modprobe -a {} ib_uverbs rdma_ucm", driver());
    if driver() == "rdma_rxe" {
        sh!("rdma link add rxe0 type rxe netdev lab0");
    }
}

fn unload_stack() {
    sh!("rmmod {} && rmmod rdma_ucm && rmmod ib_uverbs", driver());
}

/// One failure of each kind of system call gets its origin.
#[track_caller]
fn fail_exactly() {
    await_missing(600, true);
    let before = records().0.len();
    let new = || Records(records().0.split_off(before));
    sh!("failing -m -c 2; ! rping -s -a 198.51.100.1");
    within(30, || {
        new().has(|record| record["verb"] == "rdma_bind_addr")
    });
    let new = new();
    assert_eq!(
        each(new.failures(), "verb count"),
        ["create_cq 1", "rdma_bind_addr 1", "reg_mr 1"]
    );
    assert!(
        new.failures()
            .all(|incident| items(&incident["chain"]).count() > 1),
        "{new:?}"
    );
    assert!(new.has(|incident| fields(incident, "verb origin") == "reg_mr pin_user_pages_fast"));
}

fn unload_and_load() {
    sh!("rmmod rdma_ucm && modprobe rdma_ucm");
    await_missing(60, false);
    fail_exactly();
    sh!("failing");
    unload_stack();
    load_stack();
    within(60, || await_missing(60, false).contains(&"origins".into()));
    assert_eq!(metric("missing", "what=\"origins\""), 1);
    fail_exactly();
}

fn kill(mut tracer: Tracer) {
    let (expedited, probes) = (read("/sys/kernel/rcu_expedited"), definitions());
    assert!(!armed().is_empty());
    tracer.process.signal(Signal::SIGINT);
    within(60, || definitions() < probes);
    assert!(
        !tracer.process.has_ended(),
        "it has removed its probes already"
    );
    tracer.process.kill();
    assert_eq!(read("/sys/kernel/rcu_expedited"), expedited);
    within(300, || definitions() == 0);
    Tracer::start("--probes none").process.kill();
    within(60, || armed().is_empty() && definitions() == 0);
    unload_stack();
}

fn start_without_a_driver() {
    let tracer = Tracer::start("--probes none");
    assert!(complaints().contains("rdma link add"));
    load_stack();
    await_missing(120, true);
    sh!("rmmod {}", driver());
    load_stack();
    await_missing(60, false);
    await_missing(120, true);
    sh!("failing");
    assert_eq!(each(tracer.stop().alarms(), "verb count"), ["create_cq 1"]);
    assert_eq!(definitions(), 0);
    within(60, || armed().is_empty());
}

#[test]
fn the_stack_unloads_and_loads_under_the_tracer_and_kill_9_leaves_nothing() {
    Guest::new("").run(|_| {
        // Another user may not be able to reach the checkout.
        sh!("cp $(command -v rdmatrace) /tmp");
        for (line, remedy) in [
            (
                "setpriv --reuid=65534 --regid=65534 --clear-groups /tmp/rdmatrace",
                "CAP_SYS_ADMIN",
            ),
            (
                "unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf && exec rdmatrace'",
                "CONFIG_DEBUG_INFO_BTF",
            ),
        ] {
            assert_eq!(exit_code(&format!("{line} 2>/tmp/said")), 3);
            let said = read("/tmp/said");
            assert!(said.lines().count() == 1 && said.contains(remedy), "{said}");
        }
        let tracer = Tracer::start("--metrics");
        unload_and_load();
        kill(tracer);
        start_without_a_driver();
        let log = sh!("dmesg");
        assert!(!log.contains("WARNING") && !log.contains("BUG"), "{log}");
    });
}

/// The instructions of the tracer's threads, with the kernel's work for them, in millions. /proc
/// counts in ticks of 10 ms, and the guest runs one instruction a nanosecond.
fn spent(tracer: &Tracer) -> u64 {
    let status = read(format!("/proc/{}/stat", tracer.process.pid()));
    status
        .split(' ')
        .skip(13)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap() * 10)
        .sum()
}

/// Prints what a start costs. The modules' debug information is there only if the kernel was built from source.
#[test]
#[ignore = "long"]
fn failures_are_reported_before_origins_are_exact_and_get_their_source_lines() {
    let find_modules = |scratch: &Scratch| {
        let options = extra_options().replace("--provider mlx5", "--flavour mlx5");
        scratch.write(
            "modules",
            &format!(
                "{}/build/drivers/infiniband/core",
                sh!("rdmalab kernel {options}")
            ),
        );
    };
    Guest::new("--instruction-clock")
        .prepare(find_modules)
        .run(|scratch| {
            let tracer = Tracer::launch("--keep-probes", RECORDS);
            until(
                900,
                &format!("failing -m -c 2; grep '\"verb\":\"reg_mr\"' {RECORDS}"),
            );
            println!(
                "million instructions until failures are reported: {}",
                spent(&tracer)
            );
            assert_eq!(records().of_type("ready").count(), 0);
            let tracer = tracer.ready();
            println!("until origins are exact: {}", spent(&tracer));
            tracer.stop();
            let tracer = Tracer::start("");
            println!("the same with the probes kept: {}", spent(&tracer));
            assert_eq!(tracer.stop().0[0]["type"], "ready");

            let modules = scratch.read("modules");
            if !succeeds(&format!("test -f {modules}/ib_core.ko")) {
                return println!(
                    "source lines were not tried, since this kernel has no debug information"
                );
            }
            let tracer = Tracer::start(&format!("--modules {modules}"));
            println!(
                "with debug information: {}, and {} KiB resident",
                spent(&tracer),
                tracer.resident_kib()
            );
            sh!("failing -m -c 2");
            assert_eq!(
                tracer.stop().reported_where(
                    |incident| text(&incident["source_line"]).starts_with("umem.c:")
                ),
                1
            );
        });
}
