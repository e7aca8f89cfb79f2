//! The agent's folders, and the system's programs.

use std::{ffi::OsString, process::Command};

use rdmalab_protocol::{Context, Result, cannot_run};

pub(crate) const TRACEFS: &str = "/sys/kernel/tracing";

/// Has `rdmatrace`, whatever else is installed.
pub(crate) const PROGRAMS: &str = "/run/rdmalab/bin";

/// The PATH of all that an agent starts.
pub(crate) fn search_path() -> OsString {
    let mut path = rdmalab_kernel::search_path();
    path.push(format!(":{PROGRAMS}"));
    path
}

/// Where the kernel lists RDMA devices.
pub(crate) const SYSFS: &str = "/sys/class/infiniband";

/// Root's alone, and empty again after a reboot, as is all that it speaks of.
pub(crate) const STATE: &str = "/run/rdmalab";

/// Splits `command` at spaces.
pub(crate) fn run(command: &str) -> Result<()> {
    let mut words = command.split(' ');
    let program = words.next().unwrap_or_default();
    let output = Command::new(program)
        .env("PATH", search_path())
        .args(words)
        .output();
    let output = output.or_cannot_run(format!("cannot run {program}"))?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    cannot_run!("`{command}` failed: {}", complaint.trim())
}
