//! Runs a part of a test inside a guest.
//!
//! The guest runs this same test again, from its first line. There `prepare` does nothing, and `run`
//! calls its closure and exits. So all that comes before `run` must be harmless in a guest.

use std::{env, panic::Location, path::PathBuf, process, thread};

use crate::{Scratch, rdmalab_line, sh};

const SCRATCH: &str = "RDMALAB_TEST_SCRATCH";
/// The call of `run` that the guest was started for.
const CALL: &str = "RDMALAB_TEST_CALL";
/// More options for every guest, such as `--provider mlx5`.
const OPTIONS: &str = "RDMALAB_TEST_OPTIONS";
/// The closure has run to its end. A test that was never found would exit with 0.
const PASSED: i32 = 77;

/// Debian's own kernel, for `Guest::new` and for command lines.
pub const DEBIAN: &str = "--kernel debian:bookworm/6.12";

pub fn is_in_guest() -> bool {
    env::var_os(SCRATCH).is_some()
}

pub(crate) fn scratch_folder() -> Option<PathBuf> {
    env::var_os(SCRATCH).map(PathBuf::from)
}

/// The options that the user has asked every guest to take.
pub fn extra_options() -> String {
    env::var(OPTIONS).unwrap_or_default()
}

/// A guest that has no tracer, and has `programs/failing.c` on its PATH.
pub struct Guest {
    pub scratch: Scratch,
    options: String,
    test: String,
}

impl Guest {
    /// `options` go to `rdmalab exec`.
    pub fn new(options: &str) -> Self {
        let test = thread::current().name().unwrap().into();
        let guest = Self {
            scratch: Scratch::default(),
            options: format!("{options} {}", extra_options()),
            test,
        };
        guest.prepare(|scratch| scratch.compile("failing", "-libverbs -lpthread"))
    }

    /// Makes files for the guest. It runs on the host only.
    pub fn prepare(self, work: impl FnOnce(&Scratch)) -> Self {
        if !is_in_guest() {
            work(&self.scratch);
        }
        self
    }

    /// Runs `body` as root in the guest, and gives what it printed.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce(&Scratch)) -> String {
        self.run_with("", body)
    }

    /// The same with more options, for a test that has several guests.
    #[track_caller]
    pub fn run_with(&self, options: &str, body: impl FnOnce(&Scratch)) -> String {
        let call = Location::caller().to_string();
        if is_in_guest() {
            assert_eq!(
                env::var(CALL).unwrap(),
                call,
                "a test may call `run` in one place only"
            );
            body(&self.scratch);
            process::exit(PASSED);
        }
        let (tests, scratch) = (env::current_exe().unwrap(), self.scratch.to_string());
        let words = shell_words::join([
            tests.to_str().unwrap(),
            "--exact",
            &self.test,
            "--include-ignored",
            "--nocapture",
        ]);
        let line = format!(
            "exec --no-tracer --timeout 3600 {} {options} -- {words}",
            self.options
        );
        let run = rdmalab_line(&line, &[(SCRATCH, &scratch), (CALL, &call)]).exits(PASSED);
        print!("{}", run.stdout);
        run.stdout
    }
}

/// One of the variables that `rdmalab exec` sets, by the end of its name: `DEVICE`, `GID_INDEX` or `ADDRESS`.
pub fn lab_variable(name: &str) -> String {
    env::var(format!("RDMALAB_{name}")).unwrap()
}

/// The interface of the guest's device.
pub fn netdev() -> String {
    sh!("cat /sys/class/infiniband/$RDMALAB_DEVICE/ports/1/gid_attrs/ndevs/0")
}

/// What runs in the guest's kernel on a tracer's behalf: BPF programs, kprobes and hooked functions.
pub fn armed() -> Vec<String> {
    let lines = |path: &str, is_armed: fn(&&str) -> bool| {
        Vec::from_iter(
            std::fs::read_to_string(path)
                .unwrap()
                .lines()
                .filter(is_armed)
                .map(String::from),
        )
    };
    [
        lines("/proc/kallsyms", |line| line.contains("[bpf]")),
        lines("/sys/kernel/debug/kprobes/list", |line| {
            !line.contains("[DISABLED]")
        }),
        lines("/sys/kernel/tracing/enabled_functions", |_| true),
    ]
    .concat()
}

/// Prints these files if the test fails while it lives.
pub struct ShowOnFailure(pub &'static str);

impl Drop for ShowOnFailure {
    fn drop(&mut self) {
        if thread::panicking() {
            let shown = process::Command::new("sh")
                .args(["-c", &format!("tail -n 40 {}", self.0)])
                .status();
            drop(shown);
        }
    }
}
