//! The tracer and the injector, which every kind of trial runs under.

use std::collections::BTreeMap;

use rdmalab_protocol::{Fault, Firing, Flood, Line, Mechanism, Observation, Result, job::Equip};

use crate::{
    agent::{Agent, Emit},
    inject::{Counts, Injector, firmware::Armed},
    tracer::Tracer,
};

pub(crate) fn equip(job: Equip, agent: &mut Agent, emit: Emit<Observation>) -> Result<()> {
    Instruments::with(agent, |agent, instruments| {
        instruments.equip(agent, &job, emit)
    })
}

#[derive(Default)]
pub(crate) struct Instruments {
    pub tracer: Option<Tracer>,
    injector: Option<Injector>,
    firmware: Option<Armed>,
    /// Where the injector's faults, and then firmware's, stand among all that are armed.
    places: (Vec<usize>, Vec<usize>),
}

impl Instruments {
    /// Lends `work` those that the agent keeps between jobs.
    pub(crate) fn with<T>(agent: &mut Agent, work: impl FnOnce(&mut Agent, &mut Self) -> T) -> T {
        let mut instruments = agent.take().unwrap_or_default();
        let outcome = work(agent, &mut instruments);
        agent.keep(instruments);
        outcome
    }

    pub(crate) fn equip(
        &mut self,
        agent: &mut Agent,
        wanted: &Equip,
        emit: &dyn Fn(Observation),
    ) -> Result<()> {
        if let Some(injection) = &wanted.injection {
            // The old one unloads the opt-in module as it goes.
            self.injector = None;
            let faults = Vec::from_iter(
                injection
                    .faults
                    .iter()
                    .filter(|fault| !fault.is_firmware())
                    .cloned(),
            );
            self.injector = Some(Injector::open(agent, &injection.injector, &faults)?);
        }
        match (&wanted.tracer, self.tracer.take()) {
            (Some(command), None) => {
                // A guest is thrown away, so its tracer need not take seconds to remove its probes.
                let mut command = command.clone();
                command.keeps_probes = agent.is_lab();
                self.tracer = Some(Tracer::start(&command, &agent.tracer_cgroup()?)?);
                emit(Observation::TracerStarted);
            }
            (None, Some(running)) => stop(running, emit)?,
            (_, unchanged) => self.tracer = unchanged,
        }
        Ok(())
    }

    /// The firings since the last call.
    pub(crate) fn firings(&mut self) -> Vec<Firing> {
        let placed = |firing: Firing, places: &[usize]| {
            Some(Firing {
                fault: *places.get(firing.fault)?,
                ..firing
            })
        };
        let functions = self.injector.iter_mut().flat_map(Injector::firings);
        let commands = self.firmware.iter_mut().flat_map(Armed::firings);
        let functions = functions.filter_map(|firing| placed(firing, &self.places.0));
        let firings = Vec::from_iter(
            functions.chain(commands.filter_map(|firing| placed(firing, &self.places.1))),
        );
        self.allow_for(firings.len() as u32);
        firings
    }

    /// Lets the tracer report so many more failures.
    pub(crate) fn allow_for(&self, failures: u32) {
        (self.tracer.iter()).for_each(|tracer| tracer.quota().allow(failures));
    }

    /// What the tracer has printed since the last call.
    pub(crate) fn lines(&self) -> Result<Vec<Line>, Flood> {
        let within = |tracer: &Tracer| tracer.quota().check().map(|()| tracer.drain());
        self.tracer.as_ref().map_or(Ok(Vec::new()), within)
    }

    pub(crate) fn arm(&mut self, faults: &[Fault], seed: u64) -> Result<()> {
        self.places = (0..faults.len()).partition(|&index| !faults[index].is_firmware());
        let at =
            |places: &[usize]| Vec::from_iter(places.iter().map(|&index| faults[index].clone()));
        (self.injector.iter_mut())
            .try_for_each(|injector| injector.arm(&at(&self.places.0), seed))?;
        self.firmware.take().iter().for_each(Armed::disarm);
        self.firmware = Armed::new(&at(&self.places.1), seed)?;
        Ok(())
    }

    /// One value for each armed fault, from the injector's and from firmware's.
    fn in_order<T>(
        &self,
        functions: impl Iterator<Item = T>,
        commands: impl Iterator<Item = T>,
    ) -> Vec<T> {
        let placed = self
            .places
            .0
            .iter()
            .zip(functions)
            .chain(self.places.1.iter().zip(commands));
        BTreeMap::from_iter(placed).into_values().collect()
    }

    /// Due after the last firings have been read.
    pub(crate) fn counts(&mut self) -> Result<Counts> {
        let counts = self.injector.as_mut().map(Injector::counts).transpose()?;
        let (hits, dropped) =
            counts.map_or((Vec::new(), 0), |counts| (counts.hits, counts.dropped));
        let commands = self.firmware.iter().flat_map(|armed| armed.hits.clone());
        Ok(Counts {
            hits: self.in_order(hits.into_iter(), commands),
            dropped,
        })
    }

    /// What each fault is armed with.
    pub(crate) fn mechanisms(&self) -> Vec<Mechanism> {
        let functions = self.injector.iter().flat_map(Injector::mechanisms);
        self.in_order(functions, std::iter::repeat(Mechanism::Firmware))
    }

    pub(crate) fn disarm(&mut self) {
        self.injector.iter_mut().for_each(Injector::disarm);
        self.firmware.iter().for_each(Armed::disarm);
    }
}

fn stop(tracer: Tracer, emit: &dyn Fn(Observation)) -> Result<()> {
    let stopped = tracer.stop_within_limits().inspect_err(|flood| {
        let why = flood.to_string();
        emit(Observation::TracerDied { why });
    })?;
    for Line { at_ns, text } in stopped.lines {
        emit(Observation::Line { at_ns, text });
    }
    let stuck = stopped.killed.then(|| "it did not end on SIGINT".into());
    if let Some(why) = stopped.died_early.or(stuck) {
        let why = format!("{why}\n{}", stopped.stderr).trim_end().to_owned();
        emit(Observation::TracerDied { why });
    }
    Ok(())
}
