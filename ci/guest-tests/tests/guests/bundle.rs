//! `sudo rdmatrace bundle` traces a job as the user who asked, and takes no other job's records.

use rdmalab_testing::*;

/// The start of a command line that runs as this user. The checkout may be in a home that the user cannot enter.
fn as_user(id: u32) -> String {
    format!(
        "cd /tmp/bin; PATH=/tmp/bin:/usr/bin:/bin exec setpriv --reuid={id} --regid={id} --groups=44"
    )
}

#[test]
fn a_bundle_has_its_own_jobs_failure_and_no_secret() {
    Guest::new("").run(|scratch| {
        // The user may use sudo, and root has a limit that would hide the user's.
        sh!("mount -o remount,bind,rw /; echo alice:x:4000:4000::/tmp:/bin/sh >>/etc/passwd
             printf '%s\\n' 'Defaults env_reset, !pam_acct_mgmt, !fqdn' 'alice ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers
             echo 'root - memlock unlimited' >/etc/security/limits.conf; chmod 666 /dev/infiniband/*
             mkdir -m 777 /tmp/bin; cp $(command -v rdmatrace failing) /tmp/bin");
        let (alice, _other) = (as_user(4000), spawn!("{} sh -c 'while :; do failing; sleep 1; done'", as_user(4001)));
        let job = script("/tmp/bin".as_ref(), "job", "echo $(id -u) $(id -G) $(ulimit -l) $MC_REDIS_PWD >seen; sleep 3; ibv_rc_pingpong -g 1 -s 1000000");
        sh!("{alice} bash -c 'ulimit -l 64; export NCCL_DEBUG=INFO MC_REDIS_PWD=hunter2; sudo /tmp/bin/rdmatrace bundle -o traced.jsonl -- {job}; exit $?'");
        assert_eq!(scratch.read("/tmp/bin/seen"), "4000 4000 44 64 hunter2\n");
        let text = read("/tmp/bin/traced.jsonl");
        let bundle = Records::parse(&text);
        assert_eq!(distinct(bundle.of_type("incident"), "verb cause"), ["reg_mr memlock_limit"]);
        assert!(bundle.of_type("incident").all(|incident| incident["time"].is_string()));
        assert_eq!(each(bundle.of_type("process"), "memlock_bytes may_lock environment"), [r#"65536 false {"NCCL_DEBUG":"INFO"}"#]);
        assert!(!text.contains("hunter2") && !text.contains("alice"));
        assert_eq!(sh!("stat -c %u /tmp/bin/traced.jsonl"), "4000");
        assert_eq!(each(&failures(&repro(&text, &[]).exits(0)), "candidates/0/cause candidates/0/standing"), ["memlock_limit proven"]);

        let tracer = Tracer::start("--probes none");
        exit_code(&format!("{alice} sh -c 'ulimit -l 64; ibv_rc_pingpong -g 1 -s 1000000'"));
        let steady = spawn!("{} failing -n steady -c 1000000000", as_user(4002));
        await_record(60, |record| fields(record, "type comm benign") == "incident steady false");
        await_record(60, |record| record["uid"] == 4001);
        let pid = steady.pid().to_string();
        let by_pid = Records::parse(&sh!("rdmatrace bundle --pid {pid} --incidents {RECORDS}"));
        drop(steady);
        assert_eq!(distinct(by_pid.of_type("incident"), "pid"), [pid]);
        let own = Records::parse(&sh!("{alice} rdmatrace bundle --incidents {RECORDS}"));
        assert_eq!(each(own.of_type("incident"), "verb"), ["reg_mr"]);
        tracer.stop();
    });
}
