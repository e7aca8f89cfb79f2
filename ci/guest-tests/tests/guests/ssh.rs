//! Guests stand in for hosts behind a real sshd. Each connection boots one, with sshd on its standard streams.

use rdmalab_testing::*;

/// Runs `rdmalab LINE`, with ssh set up to reach `hosts`. Each is a name, and options for its guest.
fn over_ssh(scratch: &Scratch, hosts: &[(&str, &str)], line: &str) -> Run {
    scratch.unpack_with_needs("openssh-server");
    sh!("ssh-keygen -q -t ed25519 -N '' -f {scratch}/key");
    let (headers, cache) = (kernel().folder.join("build"), cache());
    scratch.write(
        "sshd_config",
        &format!(
            "HostKey {scratch}/key\nAuthorizedKeysFile {scratch}/key.pub\nStrictModes no\n\
        SetEnv RDMALAB_HEADERS={} RDMALAB_CACHE={}\n",
            headers.display(),
            cache.display()
        ),
    );
    scratch.write("known_hosts", &format!("* {}", scratch.read("key.pub")));
    scratch.write(
        "passwd",
        "root::0:0::/tmp:/bin/sh\nsshd:*:101:65534::/run/sshd:/bin/false\n",
    );
    let sshd = script(
        scratch.path(),
        "sshd",
        &format!(
            "set -e\n{}\nmkdir -p /run/sshd\nmount --bind {scratch}/passwd /etc/passwd\n\
        exec /usr/sbin/sshd -i -f {scratch}/sshd_config",
            scratch.installing()
        ),
    );
    let mut config = format!(
        "User root\nIdentityFile {scratch}/key\nUserKnownHostsFile {scratch}/known_hosts\nKexAlgorithms curve25519-sha256\n"
    );
    for (name, options) in hosts {
        // Each connection gets a folder of its own, since the last one's guest may still be ending.
        config += &format!(
            "Host {name}\n  ProxyCommand {} exec -i --no-tracer --out {scratch}/{name}-$$ {options} -- {sshd}\n",
            program("rdmalab").display()
        );
    }
    rdmalab_line(
        line,
        &[(
            "RDMALAB_SSH",
            &format!("ssh -F {}", scratch.write("ssh_config", &config)),
        )],
    )
}

fn on_two_hosts(suite: &str, least_faults: u64) {
    let scratch = Scratch::default();
    let hosts = [
        ("one", &*format!("--link {scratch}:1")),
        ("two", &format!("--link {scratch}:2")),
    ];
    let run = over_ssh(
        &scratch,
        &hosts,
        &format!(
            "run {suite} pair/plain --target ssh://one --peer-target ssh://two --allow-changes"
        ),
    );
    let result = run.exits(0).result();
    for (host, target) in [(&result, "ssh://one"), (&result["peer"], "ssh://two")] {
        assert_eq!(host["environment"]["target"], target);
        assert!(host["accuracy"]["detected"].as_u64() >= Some(least_faults));
    }
}

#[test]
fn two_hosts_move_data_and_each_has_its_own_score() {
    on_two_hosts("operations/pd", 1);
}

#[test]
#[ignore = "long"]
fn the_default_suite_passes_on_two_hosts() {
    on_two_hosts("default", 201);
}

#[test]
fn a_sweep_resets_a_host_that_has_crashed_and_goes_on() {
    let scratch = Scratch::default();
    let frail = format!("--driver-src {}", scratch.seeded_driver("unchecked_null"));
    let run = over_ssh(
        &scratch,
        &[("frail", &frail)],
        &format!(
            "sweep --workload cq_resize --no-tracer --site rxe_cq_resize_queue \
        --target ssh://frail --allow-changes --allow-wedging --reset-command 'echo $RDMALAB_TARGET >>{scratch}/resets'"
        ),
    );
    let result = run.exits(1).result();
    assert_eq!(
        distinct(
            items(&result["findings"]).filter(|found| found["real"] == true),
            "kind"
        ),
        ["crash"]
    );
    assert_eq!(result["sweep"]["untried"], 0);
    assert_eq!(sh!("sort -u {scratch}/resets"), "ssh://frail");
}
