//! The job that makes a target ready for turns.

use std::time::Duration;

use rdmalab_protocol::{Clock, Limits, Result, Wait, overhead::Case};
use serde::{Deserialize, Serialize};

use super::{meter::Meter, quiet};
use crate::{agent::Agent, job::Job};

/// The job that starts the measuring process, and has it make every case's objects before any
/// tracer runs.
#[derive(Serialize, Deserialize)]
pub struct WarmUp {
    pub clock: Clock,
    /// Each with its number of iterations.
    pub cases: Vec<(Case, u32)>,
}

impl Job for WarmUp {
    const NAME: &'static str = "overhead.warm_up";
    /// A case that cannot run, and what the device lacks for it.
    type Event = (Case, String);

    fn deadline(&self, limits: &Limits) -> Duration {
        limits.of(Wait::Measurement) * (self.cases.len() as u32 + 2)
    }

    fn run(self, agent: &mut Agent, emit: &(dyn Fn((Case, String)) + Sync)) -> Result<()> {
        if self.clock == Clock::Instructions {
            quiet::stop_housekeeping()?;
            quiet::prepare()?;
        }
        let mut meter = Meter::start(agent, self.clock)?;
        for (case, iterations) in self.cases {
            (meter.prepare(case, iterations)?.into_iter()).for_each(|why| emit((case, why)));
        }
        meter.settle()?;
        agent.keep(meter);
        Ok(())
    }
}
