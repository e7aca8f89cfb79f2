//! The job that measures every case once, under one tracer or none.

use std::time::Duration;

use rdmalab_protocol::{
    Clock, Limits, Result, Wait,
    overhead::{BpfCost, Case, Footprint, Proof, Sample, Subject},
};
use serde::{Deserialize, Serialize};

use super::{
    attached::Attached,
    meter::Meter,
    quiet::{self, VmallocLayout},
    usage::{self, BpfStats},
};
use crate::{agent::Agent, job::Job};

const VMALLOC_LAYOUTS: u32 = 3;

/// The job that measures every case once.
#[derive(Serialize, Deserialize)]
pub struct Turn {
    pub clock: Clock,
    pub subject: Option<Subject>,
    /// Each with its number of iterations.
    pub cases: Vec<(Case, u32)>,
    pub keep_probes: bool,
    /// Runs the cases once more, with the kernel's BPF statistics on.
    pub profile: bool,
}

/// How far a turn has got, and what it measured.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Ready,
    Measured(Case, Sample),
    Skipped(Case, String),
    Profiled(Case, BpfCost),
    Stopping(Footprint),
    Stopped(Proof),
}

impl Job for Turn {
    const NAME: &'static str = "overhead.turn";
    type Event = Event;

    fn deadline(&self, limits: &Limits) -> Duration {
        // Four more are for the tracer's start and stop.
        limits.of(Wait::Measurement) * (self.cases.len() as u32 + 4)
    }

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Event) + Sync)) -> Result<()> {
        let running = agent.take();
        let is_first = running.is_none();
        let mut meter = running.map_or_else(|| Meter::start(agent, self.clock), Ok)?;
        let outcome = match &self.subject {
            Some(subject) => self.traced(subject, agent, &mut meter, emit),
            None if is_first => self.measure(&mut meter, emit).and_then(|()| meter.settle()),
            None => self.measure(&mut meter, emit),
        };
        agent.keep(meter);
        outcome
    }
}

impl Turn {
    fn traced(
        &self,
        subject: &Subject,
        agent: &Agent,
        meter: &mut Meter,
        emit: &dyn Fn(Event),
    ) -> Result<()> {
        let attached = Attached::start(subject, self.keep_probes, agent, meter)?;
        emit(Event::Ready);
        let pid = attached.pid();
        let startup_cpu = pid.and_then(usage::cpu);
        self.measure(meter, emit)?;
        let footprint = Footprint {
            startup_cpu,
            running_cpu: (pid.and_then(usage::cpu).zip(startup_cpu)).map(|(now, then)| now - then),
            resident_bytes: pid.and_then(usage::resident_bytes),
            bpf_map_bytes: pid.and_then(usage::bpf_map_bytes),
        };
        if let Some(pid) = pid.filter(|_| self.profile) {
            self.profile(pid, meter, emit)?;
        }
        emit(Event::Stopping(footprint));
        emit(Event::Stopped(attached.stop(meter)?));
        Ok(())
    }

    fn measure(&self, meter: &mut Meter, emit: &dyn Fn(Event)) -> Result<()> {
        for &(case, iterations) in &self.cases {
            emit(match self.sample(meter, case, iterations)? {
                Ok(sample) => Event::Measured(case, sample),
                Err(why) => Event::Skipped(case, why),
            });
        }
        Ok(())
    }

    /// How many parts a measurement has, and the iterations of each.
    fn parts(&self, case: Case, iterations: u32) -> (u32, u32) {
        match self.clock == Clock::Instructions && case.makes_queues() && case.rate.is_none() {
            true => (VMALLOC_LAYOUTS, iterations.div_ceil(VMALLOC_LAYOUTS)),
            false => (1, iterations),
        }
    }

    /// The inner error says what the device lacks.
    fn sample(
        &self,
        meter: &mut Meter,
        case: Case,
        iterations: u32,
    ) -> Result<Result<Sample, String>> {
        let (parts, iterations) = self.parts(case, iterations);
        let mut whole = Sample::default();
        for part in 0..parts {
            let layout = (parts > 1).then(|| VmallocLayout::new(part.into()));
            let _layout = layout.transpose()?;
            if self.clock == Clock::Instructions {
                quiet::prepare()?;
            }
            quiet::await_deferred_work();
            match meter.measure(case, iterations)? {
                Ok(sample) => whole = whole.followed_by(sample),
                lack => return Ok(lack),
            }
        }
        Ok(Ok(whole))
    }

    fn profile(&self, pid: u32, meter: &mut Meter, emit: &dyn Fn(Event)) -> Result<()> {
        let Some(stats) = BpfStats::enable() else {
            return Ok(());
        };
        for &(case, iterations) in &self.cases {
            let Some(before) = stats.of(pid) else { break };
            let sample = meter.measure(case, self.parts(case, iterations).1)?;
            if let (Ok(sample), Some(after)) = (sample, stats.of(pid)) {
                let operations = (sample.operations() + sample.warm_up_operations) as f64;
                let cost = BpfCost {
                    runs: after.0.saturating_sub(before.0) as f64 / operations,
                    cost: after.1.saturating_sub(before.1) as f64 / operations,
                };
                emit(Event::Profiled(case, cost));
            }
        }
        Ok(())
    }
}
