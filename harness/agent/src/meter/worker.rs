//! One measuring thread. What it prepares for a case lasts through all rounds, so that a traced
//! and an untraced round use the very same objects.

use std::{
    collections::{HashMap, hash_map::Entry},
    num::NonZero,
    rc::Rc,
    sync::Barrier,
    thread,
};

use rdmalab_protocol::{
    Clock,
    overhead::Case,
    workload::{Control, Operation, Port},
};
use rdmalab_verbs::{Ah, Buffer, host::set_real_time_priority};

use super::{
    pace::{self, Pace, Ticks},
    settle,
    step::Step,
    stopwatch::Stopwatch,
};
use crate::workloads::{
    polling::Polling,
    session::{Outcome, Session},
};

/// Of the measuring thread, on the instruction clock. What does the device's work has a higher one.
pub(crate) const METER_PRIORITY: i32 = 1;

/// One run of a bandwidth workload can meet a timer or a slab that grows, and their median does not.
const RESTED_RUNS: usize = 3;
/// With more, so many steps take the slab allocator's slow path that the median moves.
const OBJECTS_IN_A_BURST: usize = 2;

pub(crate) struct Worker {
    pub session: Rc<Session>,
    stopwatch: Stopwatch,
    /// The kernel's ticks, which are avoided only on the instruction clock.
    ticks: Option<Ticks>,
    spacers: Vec<Buffer>,
    anchors: Vec<Ah>,
    prepared: HashMap<Case, Step>,
    is_software: bool,
}

pub(crate) struct Timings {
    pub costs: Vec<u64>,
    /// They ran just before.
    pub warm_up_steps: usize,
    pub start: u64,
    pub end: u64,
}

impl Worker {
    pub(crate) fn new(port: &Port, stopwatch: Stopwatch, is_software: bool) -> Outcome<Self> {
        Ok(Self {
            session: Rc::new(Session::open(port, rdmalab_verbs::page_size())?),
            stopwatch,
            ticks: (stopwatch.clock == Clock::Instructions)
                .then(Ticks::find)
                .transpose()
                .map_err(|errno| rdmalab_verbs::Error::Host {
                    what: "read the coarse clock",
                    errno,
                })?,
            spacers: Vec::new(),
            anchors: Vec::new(),
            prepared: HashMap::new(),
            is_software,
        })
    }

    /// Waits at `start` whatever happens, so that no other thread is left there.
    pub(crate) fn measure(
        &mut self,
        case: Case,
        iterations: u32,
        start: &Barrier,
    ) -> Outcome<Timings> {
        let (pace, stopwatch) = (self.pace(&case), self.stopwatch);
        let steps = match (case.is_bandwidth(), pace) {
            (true, Pace::Bursts(..)) => RESTED_RUNS,
            (true, _) => 1,
            (false, _) => iterations as usize,
        };
        let rehearsals = if matches!(pace, Pace::Bursts(..)) {
            steps.div_ceil(8)
        } else {
            steps / 8
        };
        // Filled now, so that the loop neither allocates nor takes a page fault.
        let mut costs = vec![u64::MAX; steps];
        let warm = Priority::raise(pace).and_then(|priority| {
            Ok((
                priority,
                self.rehearse(case, iterations, &mut costs[..rehearsals])?,
            ))
        });
        start.wait();
        let (_priority, warm_up_steps) = warm?;
        let step = self.step(case, iterations)?;
        let (start, end) = pace::time(step, pace, &mut costs, || stopwatch.now())?;
        Ok(Timings {
            costs,
            warm_up_steps,
            start,
            end,
        })
    }

    /// Makes the objects that the case keeps, and takes a first step.
    pub(crate) fn prepare(&mut self, case: Case, iterations: u32) -> Outcome {
        let _priority = Priority::raise(self.pace(&case))?;
        self.step(case, iterations).map(drop)
    }

    /// Due once, when every case has made the objects that it keeps.
    pub(crate) fn settle(&mut self) -> Outcome {
        if self.ticks.is_some() {
            if self.is_software
                && self
                    .prepared
                    .keys()
                    .any(|case| case.operation == Operation::Control(Control::CreateAh))
            {
                self.anchors = settle::address_handles(&self.session)?;
            }
            self.spacers = settle::address_space(&self.session)?;
            settle::object_ids(&self.session, self.prepared.keys())?;
        }
        Ok(())
    }

    fn pace(&self, case: &Case) -> Pace {
        match (case.rate, self.ticks) {
            (Some(rate), _) => Pace::Fixed(rate),
            (None, Some(ticks)) if case.threads == 1 => Pace::Bursts(
                ticks,
                if case.makes_objects() {
                    OBJECTS_IN_A_BURST
                } else {
                    usize::MAX
                },
            ),
            (None, _) => Pace::BackToBack,
        }
    }

    /// Takes a step for each of `costs`, and gives how many it took in all.
    fn rehearse(&mut self, case: Case, iterations: u32, costs: &mut [u64]) -> Outcome<usize> {
        let pace = match self.pace(&case) {
            Pace::Fixed(_) => Pace::BackToBack,
            pace => pace,
        };
        let mut spares = 0;
        if let Pace::Bursts(ticks, _) = pace {
            ticks.rest();
            spares = settle::slabs(&self.session, case.operation)?;
        }
        pace::time(self.step(case, iterations)?, pace, costs, || 0)?;
        Ok(spares + costs.len())
    }

    fn step(&mut self, case: Case, iterations: u32) -> Outcome<&mut Step> {
        let polling = match self.pace(&case) {
            Pace::Bursts(..) => Polling::YieldFrom(METER_PRIORITY),
            _ => {
                let cpus = thread::available_parallelism().map_or(1, NonZero::get);
                Polling::for_threads(case.threads as usize, cpus, self.is_software)
            }
        };
        let session = &self.session;
        Ok(match self.prepared.entry(case) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut step = super::case::prepare(session, &case, iterations, polling)?;
                // The first step faults in pages and code.
                step()?;
                entry.insert(step)
            }
        })
    }
}

/// While this lives, no process of the tracer's or the agent's takes the one CPU in the middle of a
/// burst. A host has other CPUs for them, and the tracer's are counted by themselves.
struct Priority;

impl Priority {
    fn raise(pace: Pace) -> Outcome<Option<Self>> {
        let raise = || set_real_time_priority(0, METER_PRIORITY).map(|()| Self);
        Ok(matches!(pace, Pace::Bursts(..)).then(raise).transpose()?)
    }
}

impl Drop for Priority {
    fn drop(&mut self) {
        let _ = set_real_time_priority(0, 0);
    }
}
