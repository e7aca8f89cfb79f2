//! What the kernel says a tracer uses, over all of its processes. Runs in the agent.

use std::{collections::BTreeSet, fs};

use rdmalab_bpf::statistics::{self, ProgramAccount};
use rdmalab_devices::ModelOrder;
use rdmalab_protocol::{
    Result,
    overhead::{Footprint, Usage},
};

use crate::{agent::Agent, cgroup::Cgroup, clock::monotonic_ns, model::model, system::TRACEFS};

/// The number after `key` in a text of `key: number` lines.
fn field(text: &str, key: &str) -> Option<u64> {
    let value = |line: &str| {
        let rest = line.strip_prefix(key)?.strip_prefix(':')?;
        rest.split_whitespace().next()?.parse().ok()
    };
    text.lines().find_map(value)
}

/// A file of a process, which is empty if the process has ended.
fn of_process(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

/// The KiB of BPF maps that are resident in a process, from its `smaps`.
fn mapped_kib(smaps: &str) -> u64 {
    let mappings = smaps.split("anon_inode:bpf-map").skip(1);
    mappings.filter_map(|mapping| field(mapping, "Rss")).sum()
}

/// Tells what belongs to the tracer that starts next.
pub(crate) struct Account {
    pub cgroup: Cgroup,
    /// A guest has nobody else, so there a pinned program counts, though no process holds it.
    is_alone: bool,
    earlier_programs: BTreeSet<u32>,
    earlier_maps: BTreeSet<u32>,
}

impl Account {
    pub(crate) fn open(agent: &Agent) -> Result<Self> {
        Ok(Self {
            cgroup: agent.tracer_cgroup()?,
            is_alone: agent.is_lab,
            earlier_programs: statistics::programs().map(|program| program.id).collect(),
            earlier_maps: statistics::maps().collect(),
        })
    }

    /// Runs `work`, and gives what was used meanwhile.
    pub(crate) fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, Usage)> {
        let list = |goes_on| {
            model()
                .map(|model| model.ask(ModelOrder::List(goes_on)))
                .transpose()
        };
        list(true)?;
        let (began_ns, cpu) = (monotonic_ns(), self.cgroup.cpu_ns()?);
        let outcome = work()?;
        let usage = Usage {
            nanoseconds: monotonic_ns() - began_ns,
            cpu: self.cgroup.cpu_ns()? - cpu,
            firmware_commands: list(false)?.map(|reply| reply.commands.len() as u64),
        };
        Ok((outcome, usage))
    }

    /// The tracer's BPF programs.
    pub(crate) fn programs(&self) -> Vec<ProgramAccount> {
        let held = self.held("prog_id");
        let is_own =
            |id| held.contains(&id) || self.is_alone && !self.earlier_programs.contains(&id);
        statistics::programs()
            .filter(|program| is_own(program.id))
            .collect()
    }

    /// The tracer's memory now.
    pub(crate) fn memory(&self) -> Footprint {
        let mut maps = self.held("map_id");
        maps.extend(self.programs().into_iter().flat_map(|program| program.maps));
        maps.extend(
            statistics::maps().filter(|id| self.is_alone && !self.earlier_maps.contains(id)),
        );
        let size = |&id: &u32| field(&statistics::describe_map(id)?, "memlock");
        let map_bytes: u64 = maps.iter().filter_map(size).sum();
        let members = self.cgroup.members();
        let bytes = |file, kib: &dyn Fn(&str) -> u64| {
            members
                .iter()
                .map(|&pid| kib(&of_process(pid, file)) << 10)
                .sum::<u64>()
        };
        let status = |key| bytes("status", &|text| field(text, key).unwrap_or(0));
        let resident = status("VmRSS");
        Footprint {
            resident_bytes: Some(resident),
            bpf_map_bytes: (!maps.is_empty()).then_some(map_bytes),
            memory_bytes: Some(resident.saturating_sub(bytes("smaps", &mapped_kib)) + map_bytes),
            peak_resident_bytes: Some(status("VmHWM")),
            ..Footprint::default()
        }
    }

    /// The values of `key` in the descriptors of the tracer's processes.
    fn held(&self, key: &str) -> BTreeSet<u32> {
        let folders = (self.cgroup.members().into_iter())
            .filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fdinfo")).ok());
        let infos = folders
            .flatten()
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
        infos
            .filter_map(|info| field(&info, key)?.try_into().ok())
            .collect()
    }
}

/// A count that rises when anything traces the kernel's functions or events, or `workload`.
pub(crate) fn hooks(workload: u32) -> usize {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let functions = read(&format!("{TRACEFS}/enabled_functions"));
    let events = read(&format!("{TRACEFS}/set_event"));
    let kprobes = read("/sys/kernel/debug/kprobes/list");
    let tracer = field(&of_process(workload, "status"), "TracerPid");
    let live = |text: String| {
        text.lines()
            .filter(|line| !line.contains("[DISABLED]"))
            .count()
    };
    [functions, events, kprobes].map(live).iter().sum::<usize>()
        + usize::from(tracer.is_some_and(|pid| pid != 0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_mappings_of_maps_are_summed() {
        let smaps = "1000-2000 r-xp 0 00:1c 7 /usr/bin/tracer\nSize: 64 kB\nRss: 60 kB\n\
                     3000-4000 rw-s 0 00:0e 9 anon_inode:bpf-map\nSize: 4 kB\nRss: 4 kB\n\
                     5000-9000 r--s 0 00:0e 9 anon_inode:bpf-map\nSize: 8196 kB\nRss: 8196 kB\n\
                     a000-b000 rw-p 0 00:00 0 [stack]\nSize: 132 kB\nRss: 20 kB\n";
        assert_eq!(super::mapped_kib(smaps), 8200);
    }
}
