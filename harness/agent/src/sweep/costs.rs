//! What each verb costs when nothing fails and nothing watches.

use std::collections::BTreeMap;

use rdmalab_protocol::{Result, sweep::Costs};

use super::process::Worker;
use crate::agent::{Agent, Emit};

/// The allocators' state can add a third to a call's cost, and can last as long as a process does.
const PROCESSES: usize = 4;
const PASSES: usize = 3;

pub(crate) fn measure(
    job: Costs,
    agent: &mut Agent,
    emit: Emit<BTreeMap<String, u64>>,
) -> Result<()> {
    let mut worker = Worker::start(agent)?;
    let mut costs: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for workload in &job.workloads {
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
