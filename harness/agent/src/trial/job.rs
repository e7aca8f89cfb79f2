//! The job that runs one trial.

use rdmalab_protocol::{
    Ending, Error, Observation, Probes, Result, cannot_run,
    job::Run,
    workload::{Event, Quirk},
};

use super::{
    execution::{Execution, Halt},
    relay::Relay,
};
use crate::{
    agent::{Agent, Emit},
    clock::monotonic_ns,
    instruments::Instruments,
};

pub(crate) fn run(job: Run, agent: &mut Agent, emit: Emit<Observation>) -> Result<()> {
    let (trial, console) = (&job.trial, &job.console);
    emit(Observation::Begin {
        trial: Box::new(trial.clone()),
        at_ns: monotonic_ns(),
    });
    let outcome = Instruments::with(agent, |agent, instruments| {
        let mut execution = Execution {
            agent,
            tracer: &mut instruments.tracer,
            faults: &mut instruments.faults,
            watch: &mut instruments.watch,
            trial,
            seed: job.seed,
            console: console.as_ref(),
            relay: Relay::new(emit, trial),
            ending: Ending::default(),
        };
        let outcome = match trial.probes {
            _ if trial.workload.has(Quirk::InKernel) && !execution.agent.is_lab => {
                Err(Error::CannotRun(format!(
                    "{} would offer a disk to the whole network, so it needs the lab",
                    trial.workload.name
                ))
                .into())
            }
            Probes::Usual => execution.plainly(),
            Probes::Audit => execution.audit(),
            Probes::Survey => execution.survey(),
        };
        execution.faults.disarm();
        outcome.map(|()| execution.ending)
    });
    match outcome {
        Ok(ending) => emit(Observation::End(ending.into())),
        // A scenario that cannot run here is skipped, and the others go on.
        Err(Halt::Error(Error::CannotRun(why)))
            if trial.probes == Probes::Usual && console.is_none() =>
        {
            emit(Observation::Workload(Event::Skipped { why }));
            emit(Observation::End(Box::default()));
        }
        Err(Halt::Error(error)) => return Err(error),
        Err(Halt::Hang(hang)) => return cannot_run!("{}\n{}", hang.0, hang.1),
        Err(Halt::Command(flood)) => emit(Observation::Flooded {
            why: flood.to_string(),
        }),
        // The tracer would flood every later trial too.
        Err(Halt::Tracer(flood)) => {
            emit(Observation::TracerDied {
                why: flood.to_string(),
            });
            return Err(flood.into());
        }
    }
    Ok(())
}
