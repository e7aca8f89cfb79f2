//! The tracer, the injectors and the probes, which last from trial to trial.

use rdmalab_protocol::{Line, Observation, Result, job::Equip};

use crate::{
    agent::{Agent, Emit},
    faults::Faults,
    probes::Watch,
    tracer::Tracer,
};

#[derive(Default)]
pub(crate) struct Instruments {
    pub tracer: Option<Tracer>,
    pub faults: Faults,
    /// The probes in the driver, which only audits and surveys have.
    pub watch: Option<Watch>,
}

impl Instruments {
    /// Lends `work` those that the agent keeps between jobs.
    pub(crate) fn with<T>(agent: &mut Agent, work: impl FnOnce(&mut Agent, &mut Self) -> T) -> T {
        let mut instruments = agent.take().unwrap_or_default();
        let outcome = work(agent, &mut instruments);
        agent.keep(instruments);
        outcome
    }
}

pub(crate) fn equip(job: Equip, agent: &mut Agent, emit: Emit<Observation>) -> Result<()> {
    Instruments::with(agent, |agent, instruments| {
        if let Some(injection) = &job.injection {
            instruments.faults.prepare(agent, injection)?;
        }
        match (job.tracer, instruments.tracer.take()) {
            (Some(mut command), None) => {
                // A guest is thrown away, so its tracer need not take seconds to remove its probes.
                command.keeps_probes = agent.is_lab;
                instruments.tracer = Some(Tracer::start(&command, &agent.tracer_cgroup()?)?);
                emit(Observation::TracerStarted);
            }
            (None, Some(running)) => stop(running, emit)?,
            (_, unchanged) => instruments.tracer = unchanged,
        }
        if let Some(probes) = &job.probes {
            instruments.faults.follow_memory(agent, probes)?;
            instruments.watch = Some(Watch::open(agent, probes)?);
        }
        Ok(())
    })
}

fn stop(tracer: Tracer, emit: &dyn Fn(Observation)) -> Result<()> {
    let stopped = tracer.stop_within_limits().inspect_err(|flood| {
        let why = flood.to_string();
        emit(Observation::TracerDied { why });
    })?;
    let problem = stopped.problem();
    for Line { at_ns, text } in stopped.lines {
        emit(Observation::Line { at_ns, text });
    }
    if !stopped.stderr.is_empty() {
        emit(Observation::TracerSaid {
            text: stopped.stderr.clone(),
        });
    }
    if let Some(why) = problem {
        let why = format!("{why}\n{}", stopped.stderr).trim_end().to_owned();
        emit(Observation::TracerDied { why });
    }
    Ok(())
}
