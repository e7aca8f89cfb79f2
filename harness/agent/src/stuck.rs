//! Tells a thread that is stuck in the kernel from one that is slow.

use std::{
    fs,
    time::{Duration, Instant},
};

use rdmalab_protocol::Wait;

use crate::clock::Deadline;

/// Longer than any time-out in rxe, whose 50 s for an object's last reference may come twice.
const STUCK: Duration = Duration::from_secs(180);
/// The instruction clock leaps while the guest reads the host's files, so the host must agree.
const STUCK_ON_THE_HOST: Duration = Duration::from_secs(2);

const MOST_OTHERS: usize = 4;

/// Something that never ended, and its kernel stack.
pub(crate) type Hang = (String, String);

/// A wait for a thread, on both the target's clock and the host's.
pub(crate) struct Patience {
    began: Instant,
    agreed: Deadline,
    /// On the instruction clock, a busy loop would take many minutes to reach `STUCK`.
    spinning: Deadline,
}

impl Patience {
    pub(crate) fn new() -> Self {
        Self {
            began: Instant::now(),
            agreed: Deadline::after(STUCK_ON_THE_HOST),
            spinning: Deadline::of(Wait::Answer),
        }
    }

    pub(crate) fn has_run_out(&self) -> bool {
        self.spinning.passed() || (self.began.elapsed() > STUCK && self.agreed.passed())
    }
}

/// Says `what` never ended, with where the thread is in the kernel, and where others are blocked in a module.
pub(crate) fn hang(what: &str, tid: u32) -> Hang {
    let read =
        |task: &str, file| fs::read_to_string(format!("/proc/{task}/{file}")).unwrap_or_default();
    let (own, tasks) = (
        tid.to_string(),
        fs::read_dir("/proc").into_iter().flatten().flatten(),
    );
    let others = tasks.filter_map(|entry| {
        let task = entry
            .file_name()
            .into_string()
            .ok()
            .filter(|task| *task != own && task.parse::<u32>().is_ok())?;
        let stack = read(&task, "status")
            .contains("State:\tD")
            .then(|| read(&task, "stack"))?;
        stack
            .contains(" [")
            .then(|| format!("\n{} is blocked too:\n{stack}", read(&task, "comm").trim()))
    });
    (
        what.into(),
        read(&own, "stack") + &String::from_iter(others.take(MOST_OTHERS)),
    )
}
