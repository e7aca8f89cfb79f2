//! What each verb costs when nothing fails and nothing watches.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::process::Worker;
use crate::{agent::Agent, error::Result, job::Job};

/// After one more, which warms up.
const PASSES: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct Costs {
    pub workloads: Vec<String>,
}

impl Job for Costs {
    const NAME: &'static str = "sweep.costs";
    /// Each verb's median.
    type Event = BTreeMap<String, u64>;

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Self::Event) + Sync)) -> Result<()> {
        let mut worker = Worker::start(agent)?;
        let mut costs: BTreeMap<String, Vec<u64>> = BTreeMap::new();
        for workload in &self.workloads {
            worker.fork(agent.device().into())?;
            worker.run(workload)?;
            for _ in 0..PASSES {
                for call in worker.run(workload)?.calls {
                    costs.entry(call.verb).or_default().push(call.cost);
                }
            }
            worker.exit()?;
        }
        let median = |(verb, mut costs): (String, Vec<u64>)| {
            costs.sort_unstable();
            (verb, costs[costs.len() / 2])
        };
        emit(costs.into_iter().map(median).collect());
        Ok(())
    }
}
