//! A guest stands in for a real host, under `--target local`.

use std::{fs, path::Path};

use nix::sys::signal::Signal;
use rdmalab_testing::*;

const CHANGING: &str = "--target local --allow-changes";

/// The guest has no headers of its own to build the injector's modules with.
fn in_host(options: &str, body: impl FnOnce(&str)) {
    let guest = Guest::new(options).prepare(|scratch| {
        drop(scratch.write(
            "headers",
            &kernel().folder.join("build").display().to_string(),
        ))
    });
    guest.run(|scratch| {
        body(&format!(
            "env RDMALAB_HEADERS={} rdmalab",
            scratch.read("headers")
        ))
    });
}

/// All that a run may leave in the kernel.
pub fn leftovers() -> Vec<String> {
    let made = sh!(
        "ls -d /sys/fs/cgroup/rdmalab /sys/module/rdmalab_* /sys/class/{{infiniband,net}}/*rdmalab* 2>/dev/null || true"
    );
    armed()
        .into_iter()
        .chain(made.lines().map(String::from))
        .collect()
}

/// Starts a run whose faults keep firing, and gives it with the id of its agent.
fn inject(rdmalab: &str, options: &str) -> (Background, String) {
    let _ = fs::remove_file("/tmp/fired");
    let failing = r#"while :; do ibv_rc_pingpong -d $RDMALAB_DEVICE 2>&1 | grep -q "register MR" && : >/tmp/fired; done"#;
    let harness = spawn!(
        "exec {rdmalab} exec {CHANGING} --no-tracer --out /tmp/out {options} --fault reg_user_mr:EIO -- sh -c '{failing}' 2>/dev/null"
    );
    within(600, || Path::new("/tmp/fired").exists());
    let agent = sh!("pgrep -P {}", harness.pid());
    (harness, agent)
}

#[track_caller]
fn move_data() {
    let pingpong = "ibv_rc_pingpong -d rxe0 -g $RDMALAB_GID_INDEX -n 50 -c";
    let mut server = spawn!("{pingpong} >/dev/null");
    until(30, &format!("{pingpong} 127.0.0.1"));
    assert_eq!(server.wait(), Some(0));
}

#[test]
fn a_host_needs_permission_and_is_left_as_it_was_however_a_run_ends() {
    in_host("", |rdmalab| {
        lab!("exec --target local --fault reg_user_mr:EIO -- true")
            .exits(2)
            .says("--allow-changes");
        lab!("run lies {CHANGING}").exits(2).says("--allow-wedging");
        lab!("sweep --target local --create-device --dry-run").exits(0);
        let doctor: serde_json::Value =
            serde_json::from_str(&sh!("{rdmalab} doctor {CHANGING} --json")).unwrap();
        let uses = doctor["uses"].as_object().unwrap();
        assert!(
            !uses.is_empty() && uses.values().all(|works| works == true),
            "{doctor}"
        );

        let (mut harness, agent) = inject(rdmalab, "--create-device");
        assert!(!leftovers().is_empty());
        move_data();
        assert!(
            !sh!("ss -Hltnp").contains(&format!("pid={agent},")),
            "the agent listens on a port"
        );
        harness.kill();
        within(60, || leftovers().is_empty());

        let (mut harness, agent) = inject(rdmalab, "");
        sh!("kill -KILL {agent}");
        within(60, || leftovers().is_empty());
        harness.wait();

        let (mut harness, _) = inject(
            &rdmalab.replace("env ", "env RDMALAB_SILENCE_SECONDS=10 "),
            "",
        );
        harness.signal(Signal::SIGSTOP);
        within(60, || leftovers().is_empty());
        harness.kill();

        // With the janitor gone too, the faults end at once, and the next run clears the rest.
        let (_harness, agent) = inject(rdmalab, "--create-device");
        sh!("kill -KILL $(pgrep -P {agent} -f janitor) {agent}");
        within(60, || armed().is_empty());
        lab!("exec --target local --no-tracer -- true").exits(0);
        assert_eq!(leftovers(), [""; 0]);
        move_data();
    });
}

#[test]
fn a_sweep_passes_beside_another_user_and_a_driver_that_a_run_loads_is_unloaded() {
    in_host("", |rdmalab| {
        // This user keeps taking objects, pinned pages and references to the modules.
        let user = spawn!(
            "while :; do ibv_rc_pingpong -d rxe0 -g $RDMALAB_GID_INDEX -p $((20000 + RANDOM)) &>/dev/null & sleep 1; done"
        );
        sh!(
            "{rdmalab} sweep {CHANGING} --allow-wedging --no-tracer --workload mr --site ib_uverbs_alloc_pd --out /tmp/beside"
        );
        drop(user);
        assert!(Scratch::default().json("/tmp/beside/result.json")["sweep"]["by_fault"]["allocation"]["fired"].as_u64() > Some(0));
        lab!(
            "exec {CHANGING} --no-tracer --provider siw --create-device -- test -d /sys/module/siw"
        )
        .exits(0);
        within(60, || !Path::new("/sys/module/siw").exists());
    });
}

#[test]
#[ignore = "long"]
fn the_default_suite_passes_on_a_hosts_own_device() {
    for provider in ["rxe", "siw"] {
        in_host(&format!("--provider {provider}"), |rdmalab| {
            sh!("{rdmalab} run default {CHANGING} --out /tmp/out");
            assert_eq!(
                Scratch::default().json("/tmp/out/result.json")["environment"]["device"],
                lab_variable("DEVICE")
            );
            assert_eq!(leftovers(), [""; 0]);
        });
    }
}

#[test]
fn the_kprobe_module_spares_other_processes_and_goes_with_a_killed_agent() {
    in_host("", |rdmalab| {
        let is_probed = || read("/sys/kernel/debug/kprobes/list").contains("rxe_alloc_pd");
        let mut harness = spawn!(
            "exec {rdmalab} exec {CHANGING} --no-tracer --out /tmp/out --fault rxe_queue_init:copy --fault rxe_alloc_pd:EIO -- sleep 1000"
        );
        within(300, || is_probed() || harness.has_ended());
        assert!(read("/proc/modules").contains("rdmalab_kprobe"));
        sh!("failing -c 1 && kill -KILL $(pgrep -P {})", harness.pid());
        harness.wait();
        assert_eq!(leftovers(), [""; 0]);
    });
}
