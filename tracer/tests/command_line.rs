//! Bad input is refused before any privilege is needed.

use std::process::Command;

#[test]
fn bad_input_names_its_cause_and_exits_2() {
    let nine_pids = ["--pid", "1"].repeat(9);
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (arguments, cause) in [
        (
            &["--hook", "vfs_read\np:x vfs_write"][..],
            "not a function's name",
        ),
        (
            &["--metrics", "everywhere"],
            "expected PORT or ADDRESS:PORT",
        ),
        (&["--cgroup", "/no/such/job"], "no cgroup /no/such/job"),
        (&["--comm", ""], "name is empty"),
        (&nine_pids, "at most 8 times"),
        (
            &["plan", "--kernel", manifest, "--modules", "."],
            "no BTF in it",
        ),
    ] {
        let run = Command::new(env!("CARGO_BIN_EXE_rdmatrace"))
            .args(arguments)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&run.stderr);
        assert!(
            run.status.code() == Some(2) && said.contains(cause),
            "{arguments:?}: {said}"
        );
    }
}
