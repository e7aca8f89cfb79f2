//! The agent's two clocks: its own, and the host's.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use nix::time::{ClockId, clock_gettime};
use rdmalab_protocol::{Limits, Wait};

static HOST_SECONDS: AtomicU64 = AtomicU64::new(0);
static LIMITS: OnceLock<Limits> = OnceLock::new();

/// Those that the host gave this agent. A janitor has the defaults.
pub(crate) fn limits() -> Limits {
    LIMITS.get().copied().unwrap_or_default()
}

pub(crate) fn set_limits(limits: Limits) {
    let _ = LIMITS.set(limits);
}

/// CLOCK_MONOTONIC, which tracers and workloads stamp their records with.
pub(crate) fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock");
    Duration::from(now).as_nanos() as u64
}

/// How long the agent has run, on the host's clock.
pub(crate) fn host_seconds() -> u64 {
    HOST_SECONDS.load(Ordering::Relaxed)
}

pub(crate) fn host_ticked() {
    HOST_SECONDS.fetch_add(1, Ordering::Relaxed);
}

/// Ends the agent, and so its faults, once the connection is dead without having closed.
pub(crate) fn end_without_ticks(silence: Duration, workloads: crate::cgroup::Cgroup) {
    /// With no workload a fault can do nothing, and the other side may be waiting for a peer.
    const WHILE_IDLE: u32 = 30;
    std::thread::spawn(move || {
        let (mut seen, mut silent) = (0, Duration::ZERO);
        while silent <= silence * if workloads.is_empty() { WHILE_IDLE } else { 1 } {
            std::thread::sleep(Duration::from_secs(1));
            let ticks = HOST_SECONDS.load(Ordering::Relaxed);
            silent = if ticks == seen {
                silent + Duration::from_secs(1)
            } else {
                Duration::ZERO
            };
            seen = ticks;
        }
        std::process::exit(1);
    });
}

/// A time-out on the host's clock, up to a second late.
///
/// On the instruction clock an idle guest's time leaps, so its own time-outs end at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(u64);

impl Deadline {
    /// A deadline so far from now.
    pub(crate) fn after(duration: Duration) -> Self {
        let seconds = duration.as_secs_f64().ceil() as u64;
        Self(HOST_SECONDS.load(Ordering::Relaxed).saturating_add(seconds))
    }

    /// The deadline that the agent's limits give this wait.
    pub(crate) fn of(wait: Wait) -> Self {
        Self::after(limits().of(wait))
    }

    /// Whether the time has run out.
    pub(crate) fn passed(&self) -> bool {
        HOST_SECONDS.load(Ordering::Relaxed) > self.0
    }
}
