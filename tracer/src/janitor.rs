//! A second process, which removes the probes that no tracer has armed.
//!
//! The kernel disarms a tracer's probes when the tracer ends, however it ends, but it keeps their
//! definitions. Removing each one waits for an RCU grace period, so that takes seconds in all.

use std::{
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::{ChildStdin, Command, Stdio},
};

use nix::sys::{
    prctl,
    signal::{SigSet, Signal},
};
use rdmalab_bpf::kprobes::Kprobes;

use crate::error::{Error, Result};

/// The program is the janitor under this name, which `pkill rdmatrace` does not match.
pub(crate) const NAME: &str = "kprobe-janitor";

/// The tracer's end of the janitor's input. The janitor sweeps once more when it closes.
pub(crate) struct Janitor(Option<ChildStdin>);

impl Janitor {
    pub fn start() -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).process_group(0).current_dir("/");
        command.stdin(Stdio::piped());
        match command.stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
            Ok(child) => Ok(Self(child.stdin)),
            Err(error) => Err(Error::CannotRun(format!("cannot start {NAME}: {error}"))),
        }
    }

    /// Asks for a sweep, and does not wait for it.
    pub fn sweep(&mut self) {
        // If it has been killed, the tracer's own last sweep removes these too.
        let _ = self.0.as_mut().map(|input| input.write_all(b"\n"));
    }
}

/// Sweeps whenever standard input has something, and last when it ends.
pub(crate) fn main() -> Result<()> {
    // A service manager signals every process of the service, and this one must outlast the tracer.
    let _ = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]).thread_block();
    let _ = std::ffi::CString::new(NAME).map(|name| prctl::set_name(&name));
    let Some(kprobes) = Kprobes::find() else {
        return Ok(());
    };
    while matches!(io::stdin().read(&mut [0; 64]), Ok(1..)) {
        // The last sweep tries again.
        let _ = kprobes.remove_unarmed();
    }
    Ok(kprobes.remove_unarmed()?)
}
