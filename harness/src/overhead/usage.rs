//! What the kernel says a tracer uses. Runs in the agent.

use std::{collections::BTreeMap, fs, time::Duration};

use nix::{time::clock_getcpuclockid, unistd::Pid};

use crate::agent::TRACEFS;

const BPF_STATS: &str = "/proc/sys/kernel/bpf_stats_enabled";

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
pub fn cpu(pid: u32) -> Option<u64> {
    let clock = clock_getcpuclockid(Pid::from_raw(pid as i32)).ok()?;
    Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
}

pub fn resident_bytes(pid: u32) -> Option<u64> {
    status(pid, "VmRSS").map(|kib| kib << 10)
}

/// Sums `key` over the BPF objects that a process holds, each once however often it is open.
fn sum_over(pid: u32, id_key: &str, key: &str) -> Option<u64> {
    let objects: BTreeMap<u64, u64> = fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .ok()?
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok())
        .filter_map(|info| field(&info, id_key).zip(field(&info, key)))
        .collect();
    (!objects.is_empty()).then(|| objects.values().sum())
}

pub fn bpf_map_bytes(pid: u32) -> Option<u64> {
    sum_over(pid, "map_id", "memlock")
}

/// The kernel's BPF statistics, switched on. They cost something themselves, so they are never on
/// while a row is measured.
pub struct BpfStats {
    setting_before: String,
}

impl BpfStats {
    pub fn enable() -> Option<Self> {
        let setting_before = fs::read_to_string(BPF_STATS).ok()?;
        fs::write(BPF_STATS, "1").ok()?;
        Some(Self { setting_before })
    }

    /// How often the programs that a process holds have run, and for how long.
    pub fn of(&self, pid: u32) -> Option<(u64, u64)> {
        sum_over(pid, "prog_id", "run_cnt").zip(sum_over(pid, "prog_id", "run_time_ns"))
    }
}

impl Drop for BpfStats {
    fn drop(&mut self) {
        let _ = fs::write(BPF_STATS, &self.setting_before);
    }
}

/// A count that rises when anything traces the kernel's functions or events, or `workload`.
pub fn hooks(workload: u32) -> usize {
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
