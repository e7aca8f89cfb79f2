//! Hands each of a trial's faults to its injector.

use std::collections::BTreeMap;

use itertools::Itertools;
use rdmalab_protocol::{
    Fault, Firing, InjectedBy, Mechanism, Result, cannot_run, job::Injection, sweep::DriverProbes,
};

use super::{
    arguments::Arguments, firmware::Firmware, functions::Functions, injector::Injector,
    memory::Memory, traffic::Traffic,
};
use crate::agent::Agent;

/// Every injector of a target.
#[derive(Default)]
pub(crate) struct Faults {
    functions: Option<Functions>,
    pub memory: Option<Memory>,
    firmware: Firmware,
    arguments: Arguments,
    pub traffic: Traffic,
    /// The injector of each of the trial's faults.
    armed: Vec<InjectedBy>,
}

impl Faults {
    /// Prepares for the faults in functions that later trials may arm, and refuses one that does not suit.
    pub(crate) fn prepare(
        &mut self,
        agent: &mut Agent,
        Injection { injector, faults }: &Injection,
    ) -> Result<()> {
        let of = |family| {
            faults
                .iter()
                .filter(move |fault| fault.kind().injected_by() == family)
        };
        faults.iter().try_for_each(|fault| permit(agent, fault))?;
        // The old one unloads the opt-in module as it goes.
        self.functions = None;
        let in_functions = Vec::from_iter(of(InjectedBy::Functions).cloned());
        if !in_functions.is_empty() {
            self.functions = Some(Functions::open(agent, injector, &in_functions)?);
        }
        if self.memory.is_none() && of(InjectedBy::Memory).count() > 0 {
            let kprobes = Some(injector).filter(|it| it.mechanisms.contains(&Mechanism::Kprobe));
            let allocator = injector.allocator.clone().ok();
            self.memory = Some(Memory::open(agent, allocator, kprobes, false)?);
        }
        Ok(())
    }

    /// Prepares for an audit, which follows all memory.
    pub(crate) fn follow_memory(&mut self, agent: &mut Agent, probes: &DriverProbes) -> Result<()> {
        let kprobes = probes.kprobes.as_ref();
        self.memory = Some(Memory::open(agent, probes.allocator, kprobes, true)?);
        Ok(())
    }

    /// Each injector that is open, with the places of its faults among the trial's.
    fn injectors(&mut self) -> impl Iterator<Item = (&mut dyn Injector, Vec<usize>)> {
        use InjectedBy::*;
        let all: [(_, Option<&mut dyn Injector>); 5] = [
            (Functions, self.functions.as_mut().map(|it| it as _)),
            (Memory, self.memory.as_mut().map(|it| it as _)),
            (Firmware, Some(&mut self.firmware)),
            (Arguments, Some(&mut self.arguments)),
            (Traffic, Some(&mut self.traffic)),
        ];
        let armed = &self.armed;
        let places = |family| armed.iter().positions(|it| *it == family).collect();
        let open = move |(family, injector): (_, Option<_>)| Some((injector?, places(family)));
        all.into_iter().filter_map(open)
    }

    /// Replaces the armed faults. Those in functions reach only the workloads' cgroup.
    pub(crate) fn arm(&mut self, agent: &Agent, faults: &[Fault], seed: u64) -> Result<()> {
        faults.iter().try_for_each(|fault| permit(agent, fault))?;
        self.armed = faults.iter().map(|it| it.kind().injected_by()).collect();
        let mut armed = 0;
        for (injector, places) in self.injectors() {
            let own = Vec::from_iter(places.iter().map(|&place| faults[place].clone()));
            injector.arm(agent, &own, seed)?;
            armed += places.len();
        }
        match armed == faults.len() {
            true => Ok(()),
            false => cannot_run!("the target was not prepared for this trial's faults"),
        }
    }

    /// Runs `start`, so that the armed faults reach the processes that it starts.
    pub(crate) fn launch<T: Send>(&self, start: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.arguments.launch(start)
    }

    pub(crate) fn disarm(&mut self) {
        self.injectors().for_each(|(injector, _)| injector.disarm());
    }

    /// The firings since the last call.
    pub(crate) fn firings(&mut self) -> Vec<Firing> {
        let mut all = Vec::new();
        for (injector, places) in self.injectors() {
            for mut firing in injector.firings() {
                let Some(&place) = places.get(firing.fault) else {
                    continue;
                };
                firing.fault = place;
                all.push(firing);
            }
        }
        all
    }

    /// Each fault's hits and mechanism. Call it after the last firings have been read.
    pub(crate) fn counts(&mut self) -> Result<Vec<(u64, Mechanism)>> {
        let mut all = BTreeMap::new();
        for (injector, places) in self.injectors() {
            all.extend(places.into_iter().zip(injector.counts()?));
        }
        Ok(all.into_values().collect())
    }

    /// How many firings, or allocations that were being followed, found no room.
    pub(crate) fn dropped(&mut self) -> Result<u64> {
        self.injectors()
            .map(|(injector, _)| injector.dropped())
            .sum()
    }
}

fn permit(agent: &Agent, fault: &Fault) -> Result<()> {
    agent
        .permission
        .covers(fault.permission(), &format!("a fault in {}", fault.site))
}
