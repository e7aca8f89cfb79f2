//! The job behind `rdmalab exec`: the user's own program, traced and under faults.

use std::ffi::OsString;

use rdmalab_protocol::{
    Error, Fault, Result, TracerCommand,
    exec::{Chunk, Event, Injected},
    workload::Conditions,
};
use serde::{Deserialize, Serialize};

use crate::{
    agent::Agent,
    inject::{Injector, OptIn},
    job::Job,
    program::{Program, Streams, Window},
    tracer::Tracer,
};

/// A command that takes input is only started. Each [`Exchange`] then moves it on.
#[derive(Default, Serialize, Deserialize)]
pub struct Exec {
    pub command: Vec<OsString>,
    pub tracer: Option<TracerCommand>,
    pub faults: Option<Faults>,
    pub conditions: Conditions,
    pub streams: Streams,
}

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
        let mut injection = self
            .faults
            .map(|faults| Injection::open(agent, faults))
            .transpose()?;
        let tracer = self.tracer.as_ref().map(Tracer::start).transpose()?;
        injection.iter_mut().try_for_each(Injection::arm)?;
        let mut running = Running {
            program: Program::start(agent, &self.command, &self.conditions, self.streams)?,
            tracer,
            injection,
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
    tracer: Option<Tracer>,
    injection: Option<Injection>,
}

impl Running {
    /// Gives itself back unless the command has ended.
    fn step(mut self, emit: Emit) -> Result<Option<Self>> {
        let ended = self.program.pump(emit)?;
        let lines = self.tracer.iter().flat_map(Tracer::drain);
        lines.map(Event::Tracer).for_each(emit);
        self.injection.iter_mut().for_each(Injection::count_firings);
        let Some(code) = ended else {
            return Ok(Some(self));
        };
        emit(Event::Exited(code));
        if let Some(injection) = self.injection {
            emit(Event::Injected(injection.finish()?));
        }
        if let Some(tracer) = self.tracer {
            let mut stopped = tracer.stop();
            stopped.lines.drain(..).map(Event::Tracer).for_each(emit);
            emit(Event::TracerStopped(stopped));
        }
        Ok(None)
    }
}

struct Injection {
    injector: Injector,
    faults: Faults,
    fired: Vec<u64>,
}

impl Injection {
    fn open(agent: &mut Agent, faults: Faults) -> Result<Self> {
        Ok(Self {
            injector: Injector::open(agent, &faults.optin, &faults.list)?,
            fired: vec![0; faults.list.len()],
            faults,
        })
    }

    fn arm(&mut self) -> Result<()> {
        self.injector.arm(&self.faults.list, self.faults.seed)
    }

    fn count_firings(&mut self) {
        for firing in self.injector.firings() {
            self.fired[firing.fault] += 1;
        }
    }

    fn finish(mut self) -> Result<Vec<Injected>> {
        self.injector.disarm();
        self.count_firings();
        let counts = self.injector.counts()?;
        let tallies = counts.hits.into_iter().zip(self.fired);
        let faults = self.faults.list.iter().zip(tallies);
        let injected = faults.map(|(fault, (reached, fired))| Injected {
            site: fault.site.to_string(),
            reached,
            fired: (counts.dropped == 0).then_some(fired),
        });
        Ok(injected.collect())
    }
}
