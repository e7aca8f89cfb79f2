//! Finds which of a tracer's programs and probes a workload's cost is in. Runs in the agent.

use std::{collections::BTreeMap, os::fd::OwnedFd};

use rdmalab_bpf::{kprobes::Kprobes, statistics};
use rdmalab_protocol::{
    Result,
    overhead::{BpfCost, Hooks, Sample},
};

use super::usage::Account;

/// The kernel's BPF statistics, switched on. They cost something themselves, so they are never on
/// while a workload is timed.
pub(crate) struct Profiler<'a> {
    account: &'a Account,
    _statistics: OwnedFd,
}

/// Totals so far. Programs may share a name.
#[derive(Default)]
struct Totals {
    runs: u64,
    nanoseconds: BTreeMap<String, u64>,
    hits: BTreeMap<String, u64>,
}

impl<'a> Profiler<'a> {
    /// There is none on a kernel without the statistics.
    pub(crate) fn new(account: &'a Account) -> Option<Self> {
        Some(Self {
            account,
            _statistics: statistics::enable().ok()?,
        })
    }

    /// The costs for each operation that `work` makes.
    pub(crate) fn profile(
        &self,
        work: impl FnOnce() -> Result<Sample>,
    ) -> Result<(Option<BpfCost>, Hooks)> {
        let (before, sample, after) = (self.totals(), work()?, self.totals());
        let operations = (sample.operations() + sample.warm_up_operations) as f64;
        let growth = |before: &BTreeMap<String, u64>, after: &BTreeMap<String, u64>| {
            let each = |(name, total): (&String, &u64)| {
                let more = total.saturating_sub(*before.get(name).unwrap_or(&0));
                (more > 0).then(|| (name.clone(), more as f64 / operations))
            };
            after.iter().filter_map(each).collect()
        };
        let hooks = Hooks {
            programs: growth(&before.nanoseconds, &after.nanoseconds),
            kprobes: growth(&before.hits, &after.hits),
        };
        let cost = (!after.nanoseconds.is_empty()).then(|| BpfCost {
            runs: after.runs.saturating_sub(before.runs) as f64 / operations,
            cost: hooks.programs.values().fold(0.0, |sum, cost| sum + cost),
        });
        Ok((cost, hooks))
    }

    fn totals(&self) -> Totals {
        let mut totals = Totals {
            hits: Kprobes::find()
                .map(Kprobes::hits_by_function)
                .unwrap_or_default(),
            ..Totals::default()
        };
        for program in self.account.programs() {
            totals.runs += program.runs;
            *totals.nanoseconds.entry(program.name).or_default() += program.time.as_nanos() as u64;
        }
        totals
    }
}
