//! The state of audits and surveys, which lasts as long as its target.

use std::{collections::BTreeSet, time::Duration};

use rdmalab_protocol::{CodeFacts, Result, Wait, sweep::DriverProbes};

use super::inside::{Exits, PrivateCounters};
use crate::{agent::Agent, faults::Inspector, function_trace::FunctionTrace, worker::Workers};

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
}

impl Watch {
    pub(crate) fn open(agent: &mut Agent, probes: &DriverProbes) -> Result<Self> {
        let inspector = Inspector::of(agent)?;
        if !probes.scans_memory {
            super::baseline::stop_kmemleak(agent.is_lab);
        }
        Ok(Self {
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
