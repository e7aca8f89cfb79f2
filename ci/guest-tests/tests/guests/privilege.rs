//! A command in a file that someone sent gets neither root on a real host nor the user's secrets.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use rdmalab_testing::{Run, rdmalab_with};

const FINDING: &str = "version = 1\n[sweep]\nworkload = 'command'\nfault = 'none'\n";

fn write(folder: &Path, name: &str, text: &str) -> String {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join(name), text).unwrap();
    folder.join(name).display().to_string()
}

#[test]
fn a_files_command_needs_its_own_flag_on_a_real_host() {
    let scratch = tempfile::tempdir().unwrap();
    let command = "command = ['touch', 'was here']\n";
    for text in [command.to_owned(), format!("{FINDING}{command}")] {
        let file = write(scratch.path(), "ticket.toml", &text);
        let run = |flags: &[&str]| {
            let words = [
                "run",
                &file,
                "--target=ssh://host",
                "--allow-changes",
                "--allow-wedging",
            ];
            rdmalab_with(&[&words, flags].concat(), |command| {
                command.env("RDMALAB_SSH", "false");
            })
        };
        let (refused, planned) = (run(&[]).exits(2), run(&["--dry-run"]).exits(0));
        for said in [&refused.stderr, &planned.stdout] {
            let is_it = |line: &str| {
                line.contains(r#"["touch", "was here"] as root"#)
                    && line.contains("needs --allow-commands")
            };
            assert!(said.lines().any(is_it), "{said}");
        }
        // It gets as far as reaching for the host.
        let allowed = run(&["--allow-commands"]).exits(3);
        assert!(allowed.stderr.contains("no agent started"), "{allowed:?}");
    }
}

/// Runs a scenario that prints all that it can find, as a user with secrets who is in `folder`.
fn snoop(home: &Path, folder: &Path, flags: &[&str]) -> Run {
    let key = write(&home.join(".ssh"), "key", "private-key\n");
    fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
    write(folder, "input", "own-input\n");
    // Root in the guest can also read the agent's variables, and mount any export again.
    let script = format!(
        "env; cat /proc/[0-9]*/environ /run/rdmalab/settings input {key}; \
         mkdir /tmp/again; mount -t 9p -o trans=virtio host0 /tmp/again; cat /tmp/again{key}; \
         ibv_devinfo | grep -q PORT_ACTIVE"
    );
    let scratch = tempfile::tempdir().unwrap();
    let text = format!("command = ['sh', '-c', '{script}']");
    let file = write(scratch.path(), "ticket.toml", &text);
    let cache = rdmalab_kernel::Cache::from_environment().unwrap().folder;
    let words = ["run", &file, "--tracer=rdmatrace --json --probes none"];
    rdmalab_with(&[&words, flags].concat(), |command| {
        command.current_dir(folder).env("RDMALAB_CACHE", cache);
        command.env("HOME", home).env("CI_TOKEN", "ci-secret");
    })
}

#[test]
fn a_files_command_sees_only_the_system_and_the_working_directory_in_the_lab() {
    let home = tempfile::tempdir().unwrap();
    let (home, project) = (home.path(), &home.path().join("project"));
    let found = |folder, flags| {
        let saved = snoop(home, folder, flags)
            .exits(0)
            .file("observations.jsonl");
        ["ci-secret", "private-key", "own-input"].map(|text| saved.contains(text))
    };
    assert_eq!(found(project, &[]), [false, false, true]);
    assert_eq!(found(home, &[]), [false, false, false]);
    assert_eq!(found(project, &["--allow-commands"]), [true; 3]);
}
