//! Calls the kernel's build system.

use std::{env, num::NonZero, path::PathBuf, process::Command, thread};

use crate::{
    flavour::Flavour,
    step::{program, search_path},
};

/// Runs `make` with its objects apart from the source, which stays as it was.
pub struct Kbuild {
    pub source: PathBuf,
    pub objects: PathBuf,
    pub flavour: Flavour,
}

impl Kbuild {
    /// Returns a `make` command with no target yet.
    pub fn make(&self) -> Command {
        let mut make = program("make");
        // The cache key does not cover the environment, so ARCH, KCFLAGS and the like stay out.
        make.env_clear().env("PATH", search_path());
        make.envs(env::var_os("TMPDIR").map(|folder| ("TMPDIR", folder)));
        make.env("KBUILD_BUILD_USER", "rdmalab");
        make.env("KBUILD_BUILD_HOST", "lab");
        make.env("KBUILD_OUTPUT", &self.objects);
        make.arg("-C")
            .arg(&self.source)
            .args(self.flavour.variables());
        make
    }
}

/// Returns the option that makes `make` use every core.
pub fn jobs() -> String {
    format!(
        "-j{}",
        thread::available_parallelism().map_or(1, NonZero::get)
    )
}
