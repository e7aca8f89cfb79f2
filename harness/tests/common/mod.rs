//! Runs the built `rdmalab` as a user would.

#![allow(dead_code, reason = "each test program uses its own share of this")]

use std::{
    env,
    fs::{self, File},
    num::NonZero,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use rdmalab_kernel::{Cache, Kernel, Source};
use rdmalab_lab::Target;
use rdmalab_protocol::{Machine, Provider};
use tempfile::TempDir;

pub const RDMALAB: &str = env!("CARGO_BIN_EXE_rdmalab");

/// A finished run. Its folder goes when this is dropped.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub out: PathBuf,
    scratch: TempDir,
}

impl Run {
    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.out.join(name))
            .unwrap_or_else(|error| panic!("{name}: {error}\n{}", self.stderr))
    }

    pub fn result(&self) -> serde_json::Value {
        serde_json::from_str(&self.file("result.json")).unwrap()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }
}

/// Runs `rdmalab COMMAND --out FOLDER REST...` in the project's root.
pub fn rdmalab(arguments: &[&str]) -> Run {
    rdmalab_with(arguments, |_| {})
}

/// `adjust` may set the environment or the working directory.
pub fn rdmalab_with(arguments: &[&str], adjust: impl FnOnce(&mut Command)) -> Run {
    let scratch = tempfile::tempdir().unwrap();
    let out = scratch.path().join("out");
    let mut command = command(arguments, &out);
    adjust(&mut command);
    let _slot = guest_slot();
    let output = command.output().unwrap();
    Run {
        code: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
        out,
        scratch,
    }
}

pub fn command(arguments: &[&str], out: &Path) -> Command {
    let mut command = Command::new(RDMALAB);
    command.arg(arguments[0]).arg("--out").arg(out);
    command.args(&arguments[1..]).current_dir(project_root());
    command
}

pub fn project_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Writes a shell script, such as a stand-in tracer, and returns its path.
pub fn script(folder: &Path, name: &str, body: &str) -> String {
    let path = folder.join(name);
    fs::write(&path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path.to_str().unwrap().into()
}

pub fn kernel() -> Kernel {
    let named = env::var_os("RDMALAB_KERNEL").map(PathBuf::from);
    let source = Source::choose(named.as_deref()).unwrap();
    Cache::from_environment()
        .unwrap()
        .kernel(&source, Default::default())
        .unwrap()
}

/// The lab's kernel is whichever the distribution has, and its drivers differ.
pub fn kernel_is_before(series: (u32, u32)) -> bool {
    rdmalab_kernel::series(&kernel().release).unwrap() < series
}

/// For tests that send jobs themselves. Hold a `guest_slot` meanwhile.
pub fn boot(provider: Provider, machine: Machine) -> Target {
    Target::guest(
        &rdmalab_lab::Guests::new(kernel(), provider),
        machine,
        Path::new(RDMALAB),
    )
    .unwrap()
}

/// One of as many locks as there are cores, shared by all test programs.
pub fn guest_slot() -> File {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(folder).unwrap();
    loop {
        for slot in 0..cores {
            let file = File::create(folder.join(format!("guest-{slot}.lock"))).unwrap();
            if file.try_lock().is_ok() {
                return file;
            }
        }
        thread::sleep(Duration::from_millis(100));
    }
}
