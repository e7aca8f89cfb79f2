//! A guest that goes wrong is recognised, and nothing outlives the harness.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    path::Path,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rdmalab_testing::{lab, rdmalab, script, within};
use tempfile::TempDir;

const LOST: &str = r#"{"type":"lost","count":1}"#;

/// An `exec` whose command has started and will not end.
struct Running {
    harness: Child,
    qemu: Pid,
    scratch: TempDir,
}

impl Running {
    fn start(silence_seconds: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let tracer = format!("echo '{{\"type\":\"ready\"}}'; echo '{LOST}'; exec sleep 1000");
        let tracer = script(scratch.path(), "tracer", &tracer);
        let arguments = ["exec", "--tracer", &tracer, "sh", "-c", "echo; sleep 1000"];
        let mut command = rdmalab_testing::command(&arguments, &scratch.path().join("out"));
        command.env("RDMALAB_SILENCE_SECONDS", silence_seconds);
        let harness = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut harness = harness.unwrap();
        let mut stdout = BufReader::new(harness.stdout.as_mut().unwrap());
        assert_eq!(stdout.read_line(&mut String::new()).unwrap(), 1, "no guest");
        let children = Command::new("pgrep")
            .args(["-P", &harness.id().to_string()])
            .output();
        let qemu = String::from_utf8(children.unwrap().stdout).unwrap();
        let running = Self {
            harness,
            qemu: Pid::from_raw(qemu.trim().parse().unwrap()),
            scratch,
        };
        within(60, || running.file("incidents.jsonl").contains(LOST));
        running
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.scratch.path().join("out").join(name)).unwrap()
    }

    /// The harness's exit code and complaint, once QEMU has gone too.
    fn end(&mut self) -> (Option<i32>, String) {
        let mut stderr = String::new();
        let mut stream = self.harness.stderr.take().unwrap();
        stream.read_to_string(&mut stderr).unwrap();
        let code = self.harness.wait().unwrap().code();
        let status = format!("/proc/{}/status", self.qemu);
        within(60, || {
            fs::read_to_string(&status).map_or(true, |text| text.contains("zombie"))
        });
        assert!(self.file("incidents.jsonl").contains(LOST));
        (code, stderr)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.harness.kill();
    }
}

#[test]
fn ctrl_c_keeps_the_results_and_leaves_no_process() {
    let mut running = Running::start("60");
    kill(Pid::from_raw(running.harness.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(running.end().0, Some(4));
    let result: serde_json::Value = serde_json::from_str(&running.file("result.json")).unwrap();
    assert_eq!(result["verdict"], "inconclusive");
    assert_eq!(result["stopped"], "interrupted");
}

#[test]
fn qemu_dies_with_a_killed_harness() {
    let mut running = Running::start("60");
    running.harness.kill().unwrap();
    assert_eq!(running.end().0, None);
}

#[test]
fn a_dead_qemu_is_reported() {
    let mut running = Running::start("60");
    kill(running.qemu, Signal::SIGKILL).unwrap();
    let (code, stderr) = running.end();
    assert!(code == Some(1) && stderr.contains("QEMU died"), "{stderr}");
}

#[test]
fn a_frozen_guest_is_reported() {
    let mut running = Running::start("8");
    kill(running.qemu, Signal::SIGSTOP).unwrap();
    let (code, stderr) = running.end();
    assert!(code == Some(1) && stderr.contains("guest hung"), "{stderr}");
}

#[test]
fn a_panic_is_reported_with_its_console() {
    let crash = "echo c >/proc/sysrq-trigger";
    let run = rdmalab(&["exec", "--no-tracer", "sh", "-c", crash]).exits(1);
    assert!(run.stderr.contains("the guest kernel panicked"), "{run:?}");
    assert!(run.stderr.contains("sysrq_handle_crash"));
    assert!(run.file("console.log").contains("Kernel panic"));
    assert_eq!(run.result()["verdict"], "fail");
}

#[test]
fn an_oops_in_a_module_built_against_the_cache_is_reported() {
    let scratch = tempfile::tempdir().unwrap();
    let source = r#"
        #include <linux/module.h>
        static int read_null(void) { return *(volatile int *)NULL; }
        module_init(read_null);
        MODULE_LICENSE("Dual MIT/GPL");"#;
    fs::write(scratch.path().join("oops.c"), source).unwrap();
    fs::write(scratch.path().join("Kbuild"), "obj-m := oops.o\n").unwrap();
    let mut make = Command::new("make");
    make.arg("-C")
        .arg(rdmalab_testing::kernel().build_tree().unwrap());
    make.arg(format!("M={}", scratch.path().display()));
    let built = make.arg("modules").output().unwrap();
    assert!(built.status.success(), "{built:?}");

    let module = Path::join(scratch.path(), "oops.ko");
    let run = rdmalab(&["exec", "--no-tracer", "insmod", module.to_str().unwrap()]).exits(1);
    assert!(run.stderr.contains("the guest kernel oopsed"), "{run:?}");
    assert!(run.stderr.contains("NULL pointer") && run.stderr.contains("[oops]"));
}

#[test]
fn a_tracer_or_a_program_that_cannot_start_is_bad_input() {
    for (line, complaint) in [
        ("--tracer no-such-tracer true", "cannot start the tracer"),
        (r#"--tracer "sh -c 'echo my reason >&2'" true"#, "my reason"),
        ("--no-tracer no-such-program", "cannot run no-such-program"),
    ] {
        lab!("exec --cpus 1 {line}").exits(2).says(complaint);
    }
}

#[test]
fn on_the_instruction_clock_deadlines_stay_on_the_host() {
    let scratch = tempfile::tempdir().unwrap();
    // This is longer than a tracer is given, but only on the guest's clock.
    let slow = script(
        scratch.path(),
        "slow",
        r#"sleep 130; echo '{"type":"ready"}'; exec sleep inf"#,
    );
    let exact = "dmesg | grep -q 'tsc: Detected 1000.000 MHz' && ! dmesg | grep 'APIC timer disabled' && \
        grep -q tsc /sys/devices/system/clocksource/clocksource0/current_clocksource && kill -9 $$";
    rdmalab(&[
        "exec",
        "--instruction-clock",
        "--timeout=100",
        "--tracer",
        &slow,
        "sh",
        "-c",
        exact,
    ])
    .exits(137);
    lab!("exec --instruction-clock --no-tracer --timeout 2 sleep inf")
        .exits(1)
        .says("job hung");
}

#[test]
fn a_tracer_that_never_becomes_ready_is_bad_input() {
    let run =
        rdmalab_testing::rdmalab_with(&["exec", "--tracer=sleep inf", "echo", "ran"], |command| {
            command.env("RDMALAB_TRACER_SECONDS", "1");
        });
    let run = run.exits(2);
    assert!(run.stderr.contains("never became ready") && run.stdout.is_empty());
}

#[test]
fn a_guest_with_two_cpus_survives_the_patching_of_its_code() {
    let toggle = "set -e; cd /sys/kernel/tracing; echo p:lab/probe rxe_create_qp >kprobe_events
                  for _ in $(seq 50); do for state in 1 0; do echo $state >events/lab/enable; done; done";
    rdmalab(&["exec", "--no-tracer", "sh", "-c", toggle]).exits(0);
}
