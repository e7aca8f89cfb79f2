//! apt installs the package, and systemd runs its unit, with every restriction, on Debian's kernel.
//! systemd is the first process of a PID namespace in a guest, whose writes stay in its memory.

use std::collections::BTreeSet;

use rdmalab_testing::*;

/// systemd has BPF programs of its own, and loads them again at new addresses.
fn armed_names() -> BTreeSet<String> {
    let address = regex_lite::Regex::new("[0-9a-f]{16}").unwrap();
    armed()
        .iter()
        .map(|line| address.replace_all(line, "").into())
        .collect()
}

#[test]
#[ignore = "long"]
fn the_unit_traces_another_user_and_stops_cleanly() {
    let kernel = (!is_in_guest()).then(|| format!("--kernel {}", stock_kernel("6.1")));
    let package = |scratch: &Scratch| {
        drop(sh!(
            "command -v systemctl || ci/install systemd; NO_BUILD=1 ci/package {scratch}/dist"
        ))
    };
    Guest::new(&kernel.unwrap_or_default()).prepare(package).run(|scratch| {
        // The guest must run neither the host's services nor the emptying of /tmp.
        sh!("mount -o remount,bind,rw /; mount -t tmpfs none /etc/systemd/system; ln -s /dev/null /etc/systemd/system/systemd-tmpfiles-setup.service");
        let namespace = spawn!("exec unshare --pid --fork --mount-proc --cgroup sh -c \
            'umount /sys/fs/cgroup && exec env -i container=lab /lib/systemd/systemd --unit=sysinit.target' &>/tmp/systemd.log");
        let first = format!("pgrep -P {}", namespace.pid());
        until(10, &first);
        let booted = format!("nsenter --target {} --pid --mount --cgroup --wd={scratch}", sh!("{first}"));
        until(300, &format!("{booted} systemctl --quiet is-active sysinit.target"));
        let journal = || sh!("{booted} journalctl --quiet --output=cat --identifier=rdmatrace");
        let property = |name| sh!("{booted} systemctl show --value --property={name} rdmatrace");
        let before = armed_names();

        // Reading the package lists would take minutes under emulation.
        sh!("{booted} sh -c 'mount -t tmpfs none /var/lib/apt/lists && apt-get -qq install ./dist/rdmatrace_*.deb'");
        assert_eq!(sh!("{booted} systemd-analyze verify rdmatrace.service 2>&1"), "");
        sh!("{booted} systemctl enable --now rdmatrace");
        within(300, || !journal().is_empty());
        assert!(journal().contains(r#""type":"ready""#), "{}", journal());
        let restrictions = sh!("{booted} grep -E '^(CapEff|Seccomp):' /proc/{}/status", property("MainPID"));
        assert_eq!(restrictions, "CapEff:\t0000000400280004\nSeccomp:\t2");

        // The service names cgroups from systemd's root, so the job needs one below that.
        sh!("cp {scratch}/failing /tmp; {booted} sh -c 'mkdir /sys/fs/cgroup/workload && echo 0 >/sys/fs/cgroup/workload/cgroup.procs && \
             exec setpriv --reuid=65534 --regid=65534 --clear-groups /tmp/failing -m -c 2'");
        sh!("{booted} systemctl stop rdmatrace");
        assert_eq!([property("Result"), property("ExecMainStatus")], ["success", "0"]);
        within(30, || Records::parse(&journal()).reported() == 2);
        let records = Records::parse(&journal());
        assert_eq!(records.0.len(), journal().lines().count(), "{}", journal());
        assert_eq!(distinct(records.failures(), "device cgroup"), ["rxe0 /workload"]);
        assert!(records.failures().all(|incident| incident["origin"].is_string() && incident["cause"] != "unknown"));
        within(30, || armed_names() == before);
    });
}
