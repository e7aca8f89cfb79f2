//! The habits of the command line.

use std::{
    fs, io,
    process::{Command, Output},
};

const RDMALAB: &str = env!("CARGO_BIN_EXE_rdmalab");

fn text(output: io::Result<Output>) -> String {
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn every_command_has_an_example() {
    let help = text(Command::new(RDMALAB).arg("--help").output());
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|name| *name != "help").collect();
    assert!(names.len() > 10, "{help}");
    for name in names {
        let help = text(Command::new(RDMALAB).args([name, "--help"]).output());
        assert!(help.contains(&format!("\n  rdmalab {name}")), "{help}");
    }
}

#[test]
fn a_setting_or_a_kernel_argument_that_makes_no_sense_is_named() {
    for (variable, value, word, complaint) in [
        (
            "RDMALAB_PATIENCE_SECONDS",
            "0",
            "--seed=1",
            "RDMALAB_PATIENCE_SECONDS must be from 1",
        ),
        (
            "RDMALAB_OUTPUT_LIMIT",
            "lots",
            "--seed=1",
            "RDMALAB_OUTPUT_LIMIT",
        ),
        ("NO_COLOR", "1", "--kernel-arg=a\nb", "one line"),
    ] {
        let mut command = Command::new(RDMALAB);
        command
            .args(["run", "--dry-run", word])
            .env(variable, value);
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && said.contains(complaint),
            "{said}"
        );
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for words in [&["run", "--list"][..], &["run", "--schema"], &["--help"]] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = Command::new(RDMALAB).args(words).stdout(writer).output();
        assert_eq!(String::from_utf8_lossy(&output.unwrap().stderr), "");
    }
}

#[test]
fn a_closed_pipe_loses_no_file() {
    let (folder, (reader, writer)) = (tempfile::tempdir().unwrap(), io::pipe().unwrap());
    drop(reader);
    let mut report = Command::new(RDMALAB);
    report.args([
        "report",
        "tests/fixtures/peers",
        "--format=html,junit",
        "--out",
    ]);
    let status = report.arg(folder.path()).stdout(writer).status();
    assert!(status.unwrap().success() && folder.path().join("report.xml").exists());
}

#[test]
fn output_to_a_full_disk_is_an_error_and_no_panic() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let output = Command::new(RDMALAB)
        .args(["run", "--list"])
        .stdout(full)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        said.starts_with("rdmalab: ") && said.contains("No space left"),
        "{said}"
    );
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn no_color_is_honoured_on_a_terminal() {
    let has_colour = |no_color| {
        let line = shell_words::join([RDMALAB, "--help"]);
        let mut script = Command::new("script");
        script.args(["-qc", &line, "/dev/null"]).env_clear();
        script.env("TERM", "xterm").env("NO_COLOR", no_color);
        text(script.output()).contains('\u{1b}')
    };
    assert_eq!([has_colour(""), has_colour("1")], [true, false]);
}

#[test]
fn a_program_that_was_replaced_says_so() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::hard_link(RDMALAB, folder.path().join("old")).unwrap();
    let line = "exec 3<old && rm old && exec /proc/self/fd/3 exec -- true";
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", line]).current_dir(&folder).output();
    let output = output.unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("own file was replaced or removed"), "{said}");
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn the_version_names_its_commit() {
    let printed = text(Command::new(RDMALAB).arg("--version").output());
    let (version, commit) = printed.trim().split_once('+').unwrap();
    assert_eq!(version, concat!("rdmalab ", env!("CARGO_PKG_VERSION")));
    assert!(!commit.is_empty());
}
