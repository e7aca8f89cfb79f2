//! The job that makes a target ready for turns.

use rdmalab_protocol::{
    Clock, Result,
    overhead::{Case, WarmUp},
};

use super::{meter::Meter, quiet};
use crate::agent::{Agent, Emit};

pub(crate) fn warm_up(job: WarmUp, agent: &mut Agent, emit: Emit<(Case, String)>) -> Result<()> {
    if job.clock == Clock::Instructions {
        quiet::stop_housekeeping()?;
        quiet::prepare()?;
    }
    let mut meter = Meter::start(agent, job.clock)?;
    for (case, iterations) in job.cases {
        (meter.prepare(case, iterations)?.into_iter()).for_each(|why| emit((case, why)));
    }
    meter.settle()?;
    agent.keep(meter);
    Ok(())
}
