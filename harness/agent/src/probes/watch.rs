//! The state of audits and surveys, which lasts as long as its target.

use std::{collections::BTreeSet, time::Duration};

use rdmalab_modules::CALLS;
use rdmalab_protocol::{CodeFacts, Result, Wait, sweep::DriverProbes};

use super::{
    calls::Calls,
    inside::{Exits, PrivateCounters},
};
use crate::{
    agent::Agent,
    faults::{
        Inspector,
        module::{self, Loaded},
    },
    function_trace::FunctionTrace,
    software,
    worker::Workers,
};

pub(crate) struct Watch {
    /// It forks a process for each trial. A trial takes it, and gives it back.
    pub worker: Option<Workers>,
    pub code: Option<CodeFacts>,
    /// Kept from one survey to the next, since it is slow to set up.
    pub function_trace: Option<FunctionTrace>,
    /// The workloads that have run here, and so made what the kernel makes on first use.
    pub warm: BTreeSet<String>,
    pub exits: Option<Exits>,
    pub counters: Option<PrivateCounters>,
    /// How long a user's program may take.
    pub program_limit: Duration,
    _calls_module: Option<Loaded>,
}

impl Watch {
    pub(crate) fn open(agent: &mut Agent, probes: &DriverProbes) -> Result<Self> {
        let inspector = Inspector::of(agent)?;
        if !probes.scans_memory {
            super::baseline::stop_kmemleak(agent.is_lab);
        }
        let prepare_for_scripts = |image: &Vec<u8>| {
            let loaded = module::load(CALLS, image)?;
            let modules = agent.device.modules();
            Calls::open()?.trace(
                modules
                    .iter()
                    .filter_map(|name| inspector.symbols.span(name)),
            )?;
            software::add_link_without_device().map(|()| loaded)
        };
        Ok(Self {
            _calls_module: probes
                .calls_module
                .as_ref()
                .map(prepare_for_scripts)
                .transpose()?,
            exits: (!probes.exits.is_empty())
                .then(|| Exits::watch(&inspector, &probes.exits))
                .transpose()?,
            counters: match agent.is_lab {
                true => PrivateCounters::open(&inspector, &agent.device)?,
                false => None,
            },
            worker: Some(Workers::forking(agent)?),
            code: probes.code.clone(),
            function_trace: None,
            warm: BTreeSet::new(),
            program_limit: crate::clock::limits().of(Wait::Job),
        })
    }
}
