//! What each verb costs when nothing fails and nothing watches.

use std::collections::BTreeMap;

use rdmalab_protocol::{
    Probes, Result,
    sweep::{Case, Costs},
    workload::Event,
};

use crate::{
    agent::{Agent, Emit},
    worker::{
        Workers,
        message::{Order, PassOptions, Reply},
    },
};

/// The allocators' state can add a third to a call's cost, and can last as long as a process does.
const PROCESSES: usize = 4;
const PASSES: usize = 3;

/// For each verb, gives the median over its calls of the least that each was seen to cost.
pub(crate) fn measure(
    job: Costs,
    agent: &mut Agent,
    emit: Emit<BTreeMap<String, u64>>,
) -> Result<()> {
    let mut worker = Workers::forking(agent)?;
    let options = PassOptions {
        keeps_device: true,
        times_cpu: true,
        ..PassOptions::default()
    };
    let mut costs: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for workload in &job.workloads {
        let spec = Case::control(workload).trial(Probes::Usual).workload;
        let mut least = BTreeMap::new();
        for pass in (0..PROCESSES).flat_map(|_| 0..=PASSES) {
            let mut calls = Vec::new();
            worker.fork(agent)?;
            worker.run(agent, &spec, options.clone());
            worker.wait(|reply| {
                if let Reply::Event(Event::Call(call)) = reply {
                    calls.push(call);
                }
            });
            // The first pass also opens the device.
            for (position, call) in calls.into_iter().enumerate().filter(|_| pass > 0) {
                let cost = least.entry((position, call.verb)).or_insert(u64::MAX);
                *cost = call.cost.unwrap_or_default().min(*cost);
            }
            if pass == PASSES {
                worker.order(&Order::Exit);
                worker.wait(drop);
            }
        }
        for ((_, verb), cost) in least {
            costs.entry(verb.into()).or_default().push(cost);
        }
    }
    let median = |(verb, mut costs): (String, Vec<u64>)| {
        costs.sort_unstable();
        (verb, costs[costs.len() / 2])
    };
    emit(costs.into_iter().map(median).collect());
    Ok(())
}
