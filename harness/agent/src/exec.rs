//! The job behind `rdmalab exec`: the user's own program, traced and under faults.

use std::{ffi::OsString, sync::Arc};

use rdmalab_protocol::{
    Error, Fault, Result, TracerCommand,
    exec::{Chunk, Event, Injected},
    workload::Conditions,
};
use serde::{Deserialize, Serialize};

use crate::{
    agent::Agent,
    firmware::Baseline,
    inject::OptIn,
    instruments::{Equip, Injection, Instruments},
    job::Job,
    program::{Program, Streams, Window},
};

/// A command that takes input is only started. Each [`Exchange`] then moves it on.
#[derive(Default, Serialize, Deserialize)]
pub struct Exec {
    pub command: Vec<OsString>,
    pub tracer: Option<TracerCommand>,
    pub faults: Option<Faults>,
    /// Faults of firmware and their seed, if no other fault needs the injector.
    pub firmware_faults: (Vec<Fault>, u64),
    pub conditions: Conditions,
    pub streams: Streams,
}

/// The faults that a program runs under.
#[derive(Serialize, Deserialize)]
pub struct Faults {
    pub list: Vec<Fault>,
    pub optin: OptIn,
    pub seed: u64,
}

type Emit<'a> = &'a (dyn Fn(Event) + Sync);

impl Job for Exec {
    const NAME: &'static str = "exec";
    type Event = Event;

    fn run(self, agent: &mut Agent, emit: Emit) -> Result<()> {
        let (faults, seed) =
            (self.faults.as_ref()).map_or(self.firmware_faults, |f| (f.list.clone(), f.seed));
        let injection = |Faults {
                             optin,
                             list: faults,
                             ..
                         }| Arc::new(Injection { optin, faults });
        let wanted = Equip {
            tracer: self.tracer,
            injection: self.faults.map(injection),
        };
        let mut instruments = Instruments::default();
        instruments.equip(agent, &wanted, &drop)?;
        let baseline = Baseline::take(&agent.device().name)?;
        instruments.arm(&faults, seed)?;
        let mut running = Running {
            program: Program::start(agent, &self.command, &self.conditions, self.streams)?,
            instruments,
            baseline,
            fired: vec![0; faults.len()],
            faults,
        };
        if self.streams != Streams::Batch {
            agent.keep(running);
            return Ok(());
        }
        while let Some(still) = running.step(emit)? {
            running = still;
        }
        Ok(())
    }
}

/// What the user has typed since the last one, for a moment of the command's output.
#[derive(Serialize, Deserialize)]
pub struct Exchange {
    pub typed: Chunk,
    pub has_ended: bool,
    pub window: Option<Window>,
}

impl Job for Exchange {
    const NAME: &'static str = "exec.exchange";
    type Event = Event;

    fn run(self, agent: &mut Agent, emit: Emit) -> Result<()> {
        let running = agent.take::<Running>();
        let mut running =
            running.ok_or_else(|| Error::CannotRun("no command is running".into()))?;
        let program = &mut running.program;
        self.window
            .into_iter()
            .for_each(|window| program.resize(window));
        program.type_in(self.typed.as_bytes());
        if self.has_ended {
            program.close_input();
        }
        running
            .step(emit)?
            .into_iter()
            .for_each(|still| agent.keep(still));
        Ok(())
    }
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
