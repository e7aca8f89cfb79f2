//! The job that runs one trial.

use rdmalab_protocol::{Ending, Error, Observation, Probes, Result, job::Run, workload::Event};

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
    let Run {
        trial,
        seed,
        console,
    } = &job;
    emit(Observation::Begin {
        trial: Box::new(trial.clone()),
        at_ns: monotonic_ns(),
    });
    let outcome = Instruments::with(agent, |agent, instruments| {
        let relay = Relay::new(emit, trial, console.is_some());
        let mut execution = Execution {
            agent,
            instruments,
            trial,
            seed: *seed,
            console: console.as_ref(),
            relay,
            ending: Ending::default(),
        };
        let outcome = match trial.probes {
            Probes::Usual => execution.plainly(),
            Probes::Audit => execution.audit(),
            Probes::Survey => execution.survey(),
        };
        execution.instruments.faults.disarm();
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
        Err(Halt::Hang(hang)) => return Err(Error::CannotRun(format!("{}\n{}", hang.0, hang.1))),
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
