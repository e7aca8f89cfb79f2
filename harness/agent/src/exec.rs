//! The job behind `rdmalab exec`: the user's own program, traced and under faults.

use std::sync::Arc;

use rdmalab_protocol::{
    Error, Fault, Result,
    exec::{Event, Injected, Streams},
    job::{Equip, Exchange, Exec, Faults, Injection},
};

use crate::{agent::Agent, instruments::Instruments, model::Baseline, program::Program};

type Emit<'a> = &'a (dyn Fn(Event) + Sync);

pub(crate) fn run(job: Exec, agent: &mut Agent, emit: Emit) -> Result<()> {
    let (faults, seed) =
        (job.faults.as_ref()).map_or(job.firmware_faults, |f| (f.list.clone(), f.seed));
    let injection = |Faults {
                         injector,
                         list: faults,
                         ..
                     }| Arc::new(Injection { injector, faults });
    let wanted = Equip {
        tracer: job.tracer,
        injection: job.faults.map(injection),
    };
    let mut instruments = Instruments::default();
    instruments.equip(agent, &wanted, &drop)?;
    let baseline = Baseline::take(&agent.device().name)?;
    instruments.arm(&faults, seed)?;
    let mut running = Running {
        program: Program::start(agent, &job.command, &job.conditions, job.streams)?,
        instruments,
        baseline,
        fired: vec![0; faults.len()],
        faults,
    };
    if job.streams != Streams::Batch {
        agent.keep(running);
        return Ok(());
    }
    while let Some(still) = running.step(emit)? {
        running = still;
    }
    Ok(())
}

pub(crate) fn exchange(job: Exchange, agent: &mut Agent, emit: Emit) -> Result<()> {
    let running = agent.take::<Running>();
    let mut running = running.ok_or_else(|| Error::CannotRun("no command is running".into()))?;
    let program = &mut running.program;
    job.window
        .into_iter()
        .for_each(|window| program.resize(window));
    program.type_in(job.typed.as_bytes());
    if job.has_ended {
        program.close_input();
    }
    running
        .step(emit)?
        .into_iter()
        .for_each(|still| agent.keep(still));
    Ok(())
}

struct Running {
    program: Program,
    instruments: Instruments,
    baseline: Option<Baseline>,
    faults: Vec<Fault>,
    fired: Vec<u64>,
}

impl Running {
    /// Gives itself back unless the command has ended.
    fn step(mut self, emit: Emit) -> Result<Option<Self>> {
        let ended = self.program.pump(emit)?;
        ended.inspect(|_| self.instruments.disarm());
        for firing in self.instruments.firings() {
            self.fired[firing.fault] += 1;
        }
        let lines = self.instruments.lines()?.into_iter();
        lines.map(Event::Tracer).for_each(emit);
        let Some(code) = ended else {
            return Ok(Some(self));
        };
        emit(Event::Exited(code));
        if !self.faults.is_empty() {
            let counts = self.instruments.counts()?;
            let faults = self
                .faults
                .iter()
                .zip(counts.hits)
                .zip(self.fired)
                .zip(self.instruments.mechanisms());
            let injected = faults.map(|(((fault, reached), fired), mechanism)| Injected {
                site: fault.site.to_string(),
                reached,
                mechanism: Some(mechanism),
                fired: (counts.dropped == 0).then_some(fired),
            });
            emit(Event::Injected(injected.collect()));
        }
        if let Some(baseline) = self.baseline {
            // Whatever the command left running would still own its objects.
            drop(self.program);
            emit(Event::Audited(baseline.audit()?));
        }
        if let Some(tracer) = self.instruments.tracer {
            let mut stopped = tracer.stop_within_limits()?;
            stopped.lines.drain(..).map(Event::Tracer).for_each(emit);
            emit(Event::TracerStopped(stopped));
        }
        Ok(None)
    }
}
