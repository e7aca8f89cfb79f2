//! What the kernel says a tracer uses. Runs in the agent.

use std::{collections::BTreeMap, fs, os::fd::OwnedFd, time::Duration};

use nix::{time::clock_getcpuclockid, unistd::Pid};

use crate::system::TRACEFS;

/// The number after `key` in a file of `key: number` lines.
fn field(text: &str, key: &str) -> Option<u64> {
    let value = |line: &str| {
        let rest = line.strip_prefix(key)?.strip_prefix(':')?;
        rest.split_whitespace().next()?.parse().ok()
    };
    text.lines().find_map(value)
}

fn status(pid: u32, key: &str) -> Option<u64> {
    field(
        &fs::read_to_string(format!("/proc/{pid}/status")).ok()?,
        key,
    )
}

/// In nanoseconds of the target's clock.
pub(crate) fn cpu(pid: u32) -> Option<u64> {
    let clock = clock_getcpuclockid(Pid::from_raw(pid as i32)).ok()?;
    Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
}

pub(crate) fn resident_bytes(pid: u32) -> Option<u64> {
    status(pid, "VmRSS").map(|kib| kib << 10)
}

fn descriptors(pid: u32) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .into_iter()
        .flatten();
    entries.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
}

/// Each map counts once, however often it is open.
pub(crate) fn bpf_map_bytes(pid: u32) -> Option<u64> {
    let sizes =
        descriptors(pid).filter_map(|info| field(&info, "map_id").zip(field(&info, "memlock")));
    let maps: BTreeMap<u64, u64> = sizes.collect();
    (!maps.is_empty()).then(|| maps.values().sum())
}

/// The kernel's BPF statistics, switched on. They cost something themselves, so they are never on
/// while a row is measured.
pub(crate) struct BpfStats {
    _on: OwnedFd,
}

impl BpfStats {
    pub(crate) fn enable() -> Option<Self> {
        Some(Self {
            _on: rdmalab_bpf::statistics::enable().ok()?,
        })
    }

    /// How often the programs that a process holds, or holds a link to, have run, and for how long.
    pub(crate) fn of(&self, pid: u32) -> Option<(u64, u64)> {
        let ids: Vec<_> = descriptors(pid)
            .filter_map(|info| field(&info, "prog_id"))
            .collect();
        (!ids.is_empty()).then(|| rdmalab_bpf::statistics::totals(|id| ids.contains(&id.into())))
    }
}

/// A count that rises when anything traces the kernel's functions or events, or `workload`.
pub(crate) fn hooks(workload: u32) -> usize {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let functions = read(&format!("{TRACEFS}/enabled_functions"));
    let events = read(&format!("{TRACEFS}/set_event"));
    let kprobes = read("/sys/kernel/debug/kprobes/list");
    let is_ptraced = status(workload, "TracerPid").is_some_and(|tracer| tracer != 0);
    let live = |text: String| {
        text.lines()
            .filter(|line| !line.contains("[DISABLED]"))
            .count()
    };
    [functions, events, kprobes].map(live).iter().sum::<usize>() + usize::from(is_ptraced)
}
