//! `rdmalab exec`: what the command sees, and how a tracer is run.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, process::Command};

use rdmalab_testing::{each, lab, program, rdmalab, rdmalab_with, script};

const READY: &str = r#"echo '{"type":"ready"}'"#;
const INCIDENT: &str =
    r#"{"type":"incident","verb":"reg_mr","errno":"EIO","count":3,"first_ns":1,"last_ns":2}"#;

#[test]
fn the_command_gets_a_device_and_read_only_files_and_its_output_is_passed_on() {
    let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
    let folder = scratch
        .path()
        .join(OsStr::from_bytes(b"it's a, $(odd) \xff folder"));
    fs::create_dir(&folder).unwrap();
    let bytes: Vec<u8> = (0..=255).cycle().take(200_000).collect();
    fs::write(folder.join("bytes"), &bytes).unwrap();
    let flushes_on_sigint = format!(
        "flush() {{ echo '{INCIDENT}'; echo chatter; echo bye >&2; exit; }}\n\
         trap flush INT\n{READY}\nwhile :; do sleep 1; done"
    );
    script(scratch.path(), "tracer", &flushes_on_sigint);
    let checks = r#"
        set -eu
        [ "$(id -u) $(nproc) $1 $FROM_HOST" = "0 2 a 'b' \$c d'e" ]
        rdma link show "$RDMALAB_DEVICE/1" | grep -q ACTIVE
        [ "$(ls /sys/class/net | xargs)" = "lab0 lab1 lo" ]
        [ -z "$(ip route show default)" ]
        grep -q tsc /sys/devices/system/clocksource/clocksource0/current_clocksource
        for file in new /etc/new; do if touch $file 2>/dev/null; then exit 1; fi; done
        touch /tmp/new /run/new /var/tmp/new ../guest-only
        mount -o remount,rw,bind "$PWD"
        echo changed >bytes-too
        pingpong="ibv_rc_pingpong -d $RDMALAB_DEVICE -g $RDMALAB_GID_INDEX -n 5 -c"
        $pingpong >/dev/null &
        until $pingpong localhost >/dev/null 2>&1; do sleep 0.2; done
        sleep 1000 &
        cat bytes
        echo complaint >&2
        exit 42"#;
    let out = scratch.path().join("out");
    let arguments = ["exec", "--timeout", "200", "--tracer", "../tracer", "--"];
    let mut command = rdmalab_testing::command(&arguments, &out);
    command.args(["sh", "-c", checks, "sh", "a 'b' $c"]);
    let output = command
        .current_dir(&folder)
        .env("FROM_HOST", "d'e")
        .output();
    let output = output.unwrap();

    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(42), "{stderr}");
    assert!(output.stdout == bytes, "the output changed on its way");
    assert!(stderr.contains("complaint\n") && stderr.contains("failed calls: 3"));
    assert!(!folder.join("bytes-too").exists() && !scratch.path().join("guest-only").exists());
    let file = |name| fs::read_to_string(out.join(name)).unwrap();
    assert_eq!(file("incidents.jsonl"), format!("{INCIDENT}\n"));
    assert!(file("tracer.log").contains("chatter") && file("tracer.log").contains("bye"));
    let result: serde_json::Value = serde_json::from_str(&file("result.json")).unwrap();
    assert_eq!(result["exec"]["exit_code"], 42);
    assert_eq!(result["environment"]["clock"], "wall");
}

#[test]
fn siw_works_and_a_tracer_that_dies_early_is_reported() {
    let run = rdmalab(&[
        "exec",
        "--provider=siw",
        "--tracer=sh -c 'echo Attaching 3 probes >&2; exit 5'",
        "--tracer-ready=^Attaching [0-9]+",
        "sh",
        "-c",
        "ibv_devinfo -d $RDMALAB_DEVICE",
    ])
    .exits(0);
    assert!(run.stdout.contains("iWARP") && run.stdout.contains("PORT_ACTIVE"));
    assert!(run.stderr.contains("exit status: 5"), "{}", run.stderr);
    assert_eq!(run.result()["verdict"], "inconclusive");
}

#[test]
fn bad_input_is_refused_before_anything_is_written() {
    for (option, complaint) in [
        ("--tracer=t 'open", "missing closing quote"),
        ("--device=mlx5_0", "it has rxe0"),
        ("--kernel=/etc/passwd", "is not a lab build"),
        ("--kernel=/no/such", "No such file"),
        ("--target=moon", "lab"),
        ("--fault=ib_umem_get:ENOMEN", "ENOMEM"),
        ("--cpus=0", "--cpus"),
    ] {
        let run = rdmalab(&["exec", option, "true"]).exits(2);
        assert!(run.stderr.contains(complaint), "{}", run.stderr);
        assert!(!run.out.exists());
    }
}

#[test]
fn a_guest_that_cannot_start_means_that_this_machine_cannot_run_it() {
    let kernel = rdmalab_testing::kernel();
    let broken = tempfile::tempdir().unwrap();
    for name in ["config", "lib", "rdmalab-kernel.json"] {
        std::os::unix::fs::symlink(kernel.folder.join(name), broken.path().join(name)).unwrap();
    }
    fs::write(broken.path().join("vmlinuz"), "not a kernel").unwrap();
    let run = rdmalab_with(&["exec", "true"], |command| {
        command.env("RDMALAB_KERNEL", broken.path());
    });
    let run = run.exits(3);
    assert!(run.stderr.contains("did not start: QEMU died"), "{run:?}");
    assert!(run.stderr.contains("qemu"), "QEMU's own words are missing");
}

#[test]
fn rdmalab_alone_is_enough() {
    let scratch = tempfile::tempdir().unwrap();
    let alone = scratch.path().join("rdmalab");
    // A copy made by this process could still be open in another test's child, and so not run.
    let copied = Command::new("cp")
        .arg(program("rdmalab"))
        .arg(&alone)
        .status();
    assert!(copied.unwrap().success());
    let mut command = Command::new(&alone);
    command.args(["exec", "--no-tracer", "rdmatrace", "--version"]);
    let output = command.current_dir(&scratch).output().unwrap();
    assert!(output.stdout.starts_with(b"rdmatrace "), "{output:?}");
    assert!(
        scratch
            .path()
            .join("rdmalab-out/exec-1/result.json")
            .exists()
    );
}

#[test]
fn a_fault_reaches_the_command_on_its_trigger_and_is_traced() {
    let three_runs = "for run in 1 2 3; do ibv_devinfo -v >/dev/null 2>&1; echo $?; done";
    let run = rdmalab(&[
        "exec",
        "--fault=rxe_alloc_ucontext:EIO:nth=2",
        "--fault=rxe_create_srq:ENOMEM",
        "--",
        "sh",
        "-c",
        three_runs,
    ])
    .exits(0);
    let failed: Vec<_> = run.stdout.lines().map(|code| code != "0").collect();
    assert_eq!(failed, [false, true, false], "{run:?}");
    assert!(run.stderr.contains("rxe_create_srq never fired"), "{run:?}");
    let result = run.result();
    assert_eq!(result["verdict"], "inconclusive");
    assert_eq!(result["exec"]["faults"][0]["reached"], 3);
    assert_eq!(result["exec"]["faults"][0]["fired"], 1);
    assert_eq!(result["exec"]["failed_calls"], 1);
    let incidents = run.file("incidents.jsonl");
    assert!(
        incidents.contains(r#""origin":"rxe_alloc_ucontext""#),
        "{incidents}"
    );
}

#[test]
fn an_allocation_and_a_copy_fail_in_any_program_and_the_tracer_names_the_place() {
    let twice = "sh -c 'ibv_rc_pingpong -g 1 || ibv_rc_pingpong -g 1'";
    let run =
        lab!("exec --fault rxe_queue_init:allocation:nth=1 --fault do_mmap_info:copy -- {twice}")
            .exits(1);
    assert_eq!(
        each(run.records().failures(), "verb errno origin"),
        [
            "create_cq EFAULT do_mmap_info",
            "create_cq ENOMEM rxe_queue_init"
        ]
    );
}

#[test]
fn a_wrong_argument_and_a_removal_reach_any_program() {
    let run = lab!("exec --no-tracer --timeout 60 --fault query_port:argument -- sh -c 'for _ in 1 2 3 4 5 6; do ibv_devinfo; done; true'").exits(0);
    assert!(
        run.result()["exec"]["faults"][0]["fired"].as_u64() >= Some(6),
        "{run:?}"
    );
    let pingpong = "ibv_rc_pingpong -g 1 -n 100000000";
    let line = format!(
        "{pingpong} & until ss -Hltn | grep -q 18515; do sleep 0.1; done; {pingpong} 127.0.0.1 & while rdma link | grep -q rxe0; do sleep 0.1; done"
    );
    let run = lab!("exec --no-tracer --timeout 60 --fault traffic:remove_device -- sh -c '{line}'")
        .exits(0);
    assert_eq!(run.result()["exec"]["faults"][0]["fired"], 1);
}

#[test]
fn an_interrupt_of_the_workloads_own_code_is_not_hit() {
    // Only the timer's interrupt calls this, and the loop makes no system call.
    let fault = "--fault=tick_nohz_handler:raw=1:after=1000000000";
    let busy = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done";
    let run = rdmalab(&["exec", "--no-tracer", fault, "--", "sh", "-c", busy]).exits(0);
    let fault = run.result()["exec"]["faults"][0].take();
    assert_eq!(
        (&fault["mechanism"], &fault["reached"]),
        (&"override".into(), &0.into())
    );
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let script = r#"
        mkdir /tmp/small && mount -t tmpfs -o size=1m,nr_inodes=16 none /tmp/small
        cp harness/tests/fixtures/peers/result.json /tmp/small && cd /tmp/small
        rdmalab report . >/dev/null
        cksum * >/tmp/before
        cat /dev/zero >.filler 2>/dev/null
        rdmalab report .
        echo "exit $?"
        for name in $(seq 16); do mkdir ".$name" 2>/dev/null; done
        rdmalab report . --out new
        echo "exit $?"
        cksum * | cmp - /tmp/before && echo unchanged"#;
    let run = rdmalab_testing::rdmalab(&["exec", "--no-tracer", "sh", "-c", script]).exits(0);
    assert_eq!(run.stdout, "exit 3\nexit 3\nunchanged\n");
    assert!(run.stderr.contains("report.html: No space left"), "{run:?}");
}
