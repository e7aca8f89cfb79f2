//! Puts a host back as it was, however the agent ends.
//!
//! Faults need no janitor: they are file descriptors of the agent, and end with it.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::{fs::DirBuilderExt, process::CommandExt},
    path::Path,
    process::{ChildStdin, Command, Stdio},
    thread,
    time::Duration,
};

use rdmalab_modules::INJECTOR_MODULES;
use rdmalab_protocol::{Context, Result, Wait, cannot_run};

use crate::{cgroup, clock::limits, function_trace, system::STATE, undo::take_back_all};

const POLL: Duration = Duration::from_millis(100);

/// Takes the host for this agent, clears what an earlier one left, and starts a janitor. That does
/// its work when the returned pipe closes, and holds `stream` open until it is done.
pub fn start(program: &Path, stream: Option<File>) -> Result<ChildStdin> {
    let made = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(STATE);
    let lock = made.and_then(|()| File::create(Path::new(STATE).join("lock")));
    let lock = lock.or_cannot_run(format_args!("{STATE} needs root"))?;
    if !patiently(|| !matches!(lock.try_lock(), Err(TryLockError::WouldBlock))) {
        return cannot_run!("another rdmalab is using this host");
    }
    tidy();
    let mut janitor = Command::new(program);
    janitor.arg("janitor").process_group(0);
    // With the lock as its standard error, it keeps the next agent out until it has finished.
    janitor
        .stdin(Stdio::piped())
        .stdout(stream.map_or(Stdio::null(), Stdio::from))
        .stderr(lock);
    let mut janitor = janitor.spawn().or_cannot_run("cannot start the janitor")?;
    Ok(janitor.stdin.take().expect("stdin is piped"))
}

/// The hidden `rdmalab janitor` command.
pub fn main() -> Result<u8> {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    tidy();
    Ok(0)
}

fn tidy() {
    let [workloads, meter, tracer] =
        ["", cgroup::METER, cgroup::TRACER].map(|suffix| format!("{}{suffix}", cgroup::ON_A_HOST));
    patiently(|| cgroup::remove(&workloads) & cgroup::remove(&meter));
    function_trace::remove_instance();
    take_back_all();
    INJECTOR_MODULES
        .into_iter()
        .for_each(crate::faults::module::unload);
    // The agent's end has interrupted the tracer, which needs time to remove its probes.
    if !patiently(|| cgroup::remove_if_empty(&tracer)) {
        patiently(|| cgroup::remove(&tracer));
    }
}

fn patiently(mut done: impl FnMut() -> bool) -> bool {
    (0..limits().of(Wait::Device).div_duration_f32(POLL) as u32).any(|_| {
        let is_done = done();
        if !is_done {
            thread::sleep(POLL);
        }
        is_done
    })
}
