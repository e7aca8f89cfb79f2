//! A sweep's workload process and its watch on kernel memory, which last from case to case.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use rdmalab_bpf::allocation::{Allocation, Allocations, Choice, Mode};
use rdmalab_protocol::{
    Context, Result, Wait,
    sweep::{Allocator, Case, FaultKind, Firing, Rig},
};
use rdmatrace_model::symbol::plain_name;

use super::{
    process::{Step, Worker},
    watch::{Exits, Private},
};
use crate::{
    agent::Agent,
    function_trace::FunctionTrace,
    inject::{Inspector, symbols::Symbol},
    instruments::Instruments,
};

pub(crate) struct Testbed {
    pub worker: Worker,
    inspector: Arc<Inspector>,
    /// The RDMA core and the driver.
    pub modules: Vec<String>,
    pub allocations: Allocations,
    pub function_trace: Option<FunctionTrace>,
    /// The workloads that have run here, and so made what the kernel makes on first use.
    pub warm: BTreeSet<String>,
    pub exits: Option<Exits>,
    pub private: Option<Private>,
    /// How long a user's program may take.
    pub program_limit: Duration,
    _kprobe_module: Option<crate::inject::module::Loaded>,
}

impl Testbed {
    /// Give it back with [`Agent::keep`].
    pub(crate) fn take(agent: &mut Agent, rig: &Rig) -> Step<Self> {
        if let Some(testbed) = agent.take() {
            return Ok(testbed);
        }
        let inspector = Inspector::of(agent)?;
        let modules = agent.device().modules();
        let symbols = &inspector.symbols;
        let code: Vec<_> = modules.iter().filter_map(|m| symbols.span(m)).collect();
        let cgroup = agent.workload_cgroup().id();
        let mut allocations = Allocations::follow(&inspector.kernel, cgroup, &code)
            .or_cannot_run("follow kernel memory")?;
        let kprobe_module = rig
            .kprobes
            .as_ref()
            .map(crate::inject::optin::load_kprobe_module)
            .transpose()?;
        let address_of = |name: &str| Some(symbols.entries(name).next()?.address);
        let enabled = match rig.allocator {
            None => Ok(()),
            Some(Allocator::Failslab) => allocations.enable_faults(&inspector.kernel),
            Some(Allocator::Kprobe) => {
                allocations.enable_faults_by_module(&inspector.kernel, address_of)
            }
        };
        enabled.or_cannot_run("fail allocations")?;
        if kprobe_module.is_some() {
            allocations
                .enable_copies(address_of)
                .or_cannot_run("fail copies")?;
        }
        let exits = (!rig.exits.is_empty()).then(|| Exits::watch(&inspector, &rig.exits));
        if !rig.scans_memory {
            super::baseline::stop_kmemleak(agent.is_lab());
        }
        Ok(Self {
            exits: exits.transpose()?,
            private: match agent.is_lab() {
                true => Private::open(&inspector, agent.device())?,
                false => None,
            },
            program_limit: crate::clock::limits().of(Wait::Job),
            worker: Worker::start(agent)?,
            inspector,
            modules,
            allocations,

            function_trace: None,
            _kprobe_module: kprobe_module,
            warm: BTreeSet::new(),
        })
    }

    pub(crate) fn arm(&mut self, case: &Case, instruments: &mut Instruments) -> Result<()> {
        if let Some(fault) = case.function_fault() {
            return instruments.arm(&[fault], 0);
        }
        let mode = match case.fault {
            FaultKind::Allocation => Mode::FailOnce,
            FaultKind::Allocations => Mode::FailOnwards,
            FaultKind::Kill => Mode::Kill,
            FaultKind::Copy => Mode::FailCopy,
            _ => return Ok(()),
        };
        let extents = |name: Option<&str>| self.inspector.symbols.extents(name.unwrap_or_default());
        let choice = Choice {
            site: extents(case.function()),
            callee: extents(case.callee.as_deref()),
            nth: case.nth.unwrap_or(1).into(),
        };
        (self.allocations.set(mode, &choice)).or_cannot_run("arm an allocation fault")
    }

    /// Ends the fault, and gives its firings.
    pub(crate) fn disarm(
        &mut self,
        case: &Case,
        instruments: &mut Instruments,
    ) -> Result<Vec<Firing>> {
        if matches!(case.fault, FaultKind::Function | FaultKind::Firmware) {
            instruments.disarm();
            let fired = instruments.firings();
            instruments.arm(&[], 0)?;
            let is_ours = |name: &&str| self.inspector.symbols.entries(name).any(|s| self.holds(s));
            let firing = |fired: rdmalab_protocol::Firing| {
                let callers = fired.callers.iter().map(|name| &**name).filter(is_ours);
                Firing {
                    time_ns: fired.time_ns,
                    chain: (case.function().into_iter().chain(callers))
                        .map(String::from)
                        .collect(),
                }
            };
            return Ok(fired.into_iter().map(firing).collect());
        }
        let requests = self.allocations.requests();
        let firing = |request: &Allocation| Firing {
            time_ns: request.time_ns,
            chain: names(&self.request(request).0),
        };
        let firings = requests.iter().map(firing).collect();
        self.watch(Mode::Ignore)?;
        Ok(firings)
    }

    pub(crate) fn watch(&mut self, mode: Mode) -> Result<()> {
        (self.allocations.set(mode, &Choice::default())).or_cannot_run("watch allocations")
    }

    fn holds(&self, symbol: &Symbol) -> bool {
        self.modules.iter().any(|module| **module == *symbol.module)
    }

    /// Each frame of a stack, with its offset.
    fn frames<'a>(&'a self, of: &Allocation) -> Vec<(&'a Symbol, u64)> {
        // A return address can lie just past a function that ends in a call.
        let frame = |&address: &u64| {
            let symbol = self.inspector.symbols.at(address.checked_sub(1)?)?;
            Some((symbol, address - symbol.address))
        };
        of.stack.iter().filter_map(frame).collect()
    }

    /// The frames of a stack that are in the RDMA modules, and what the innermost of them called.
    pub(crate) fn request(&self, of: &Allocation) -> (Vec<(&Symbol, u64)>, Option<&str>) {
        let mut frames = self.frames(of);
        let outside = frames.iter().take_while(|(symbol, _)| !self.holds(symbol));
        let callee = outside.last().map(|&(symbol, _)| plain_name(&symbol.name));
        frames.retain(|(symbol, _)| self.holds(symbol));
        (frames, callee)
    }

    /// A stack as the kernel prints it.
    pub(crate) fn print(&self, of: &Allocation) -> Vec<String> {
        let line = |(symbol, offset): (&Symbol, u64)| match self.holds(symbol) {
            true => format!("{}+{offset:#x} [{}]", symbol.name, symbol.module),
            false => format!("{}+{offset:#x}", symbol.name),
        };
        let frames = self.frames(of).into_iter();
        let beyond_the_probe = frames.skip_while(|(symbol, _)| symbol.name.contains("bpf_"));
        beyond_the_probe.map(line).collect()
    }
}

pub(crate) fn names(frames: &[(&Symbol, u64)]) -> Vec<String> {
    let name = |(symbol, _): &(&Symbol, u64)| plain_name(&symbol.name).to_owned();
    frames.iter().map(name).collect()
}
