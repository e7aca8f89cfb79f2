//! What the running system says about itself.

pub(crate) mod built_in;
pub mod cgroup;
pub(crate) mod files;
pub mod gid;
pub(crate) mod job;
pub mod modules;
pub(crate) mod preemption;
pub mod preflight;
pub(crate) mod uevents;

/// Reads CLOCK_MONOTONIC, the clock of BPF programs.
pub fn now_ns() -> u64 {
    let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC);
    now.map_or(0, |now| std::time::Duration::from(now).as_nanos() as u64)
}
