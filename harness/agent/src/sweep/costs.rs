//! What each verb costs when nothing fails and nothing watches.

use std::{collections::BTreeMap, time::Duration};

use rdmalab_protocol::{Limits, Result, Wait};
use serde::{Deserialize, Serialize};

use super::process::Worker;
use crate::{agent::Agent, job::Job};

/// The allocators' state can add a third to a call's cost, and can last as long as a process does.
const PROCESSES: usize = 4;
const PASSES: usize = 3;

/// The job that measures each verb of these workloads.
#[derive(Serialize, Deserialize)]
pub struct Costs {
    pub workloads: Vec<String>,
}

impl Job for Costs {
    const NAME: &'static str = "sweep.costs";
    /// For each verb, the median over its calls of the least that each was seen to cost.
    type Event = BTreeMap<String, u64>;

    fn deadline(&self, limits: &Limits) -> Duration {
        limits.of(Wait::LongJob)
    }

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Self::Event) + Sync)) -> Result<()> {
        let mut worker = Worker::start(agent)?;
        let mut costs: BTreeMap<String, Vec<u64>> = BTreeMap::new();
        for workload in &self.workloads {
            let mut least: BTreeMap<(usize, String), u64> = BTreeMap::new();
            for _ in 0..PROCESSES {
                worker.fork(agent.device().into())?;
                // This one also opens the device.
                worker.run(workload)?;
                for _ in 0..PASSES {
                    for (position, call) in worker.run(workload)?.calls.into_iter().enumerate() {
                        let cost = least.entry((position, call.verb)).or_insert(call.cost);
                        *cost = call.cost.min(*cost);
                    }
                }
                worker.exit()?;
            }
            for ((_, verb), cost) in least {
                costs.entry(verb).or_default().push(cost);
            }
        }
        let median = |(verb, mut costs): (String, Vec<u64>)| {
            costs.sort_unstable();
            (verb, costs[costs.len() / 2])
        };
        emit(costs.into_iter().map(median).collect());
        Ok(())
    }
}
