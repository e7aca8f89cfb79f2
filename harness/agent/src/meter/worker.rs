//! One measuring thread. What it prepares for a case lasts through all rounds, so that a traced
//! and an untraced round use the very same objects.

use std::{
    collections::{HashMap, hash_map::Entry},
    rc::Rc,
    sync::Barrier,
    time::Duration,
};

use rdmalab_protocol::{
    Clock,
    overhead::{Case, Control, Operation},
    workload::Port,
};
use rdmalab_verbs::Buffer;

use super::{control, data, settle, step::Step, stopwatch::Stopwatch};
use crate::workload::session::{Outcome, Session};

/// Outlasts an RCU grace period, so that what one step freed is there for the next. Without it,
/// steps grow the kernel's slab caches at odd intervals. The instruction clock skips idle time.
const REST: Duration = Duration::from_millis(40);

/// One run of a bandwidth workload can meet a timer or a slab that grows, and their median does not.
const RESTED_RUNS: usize = 9;

pub(crate) struct Worker {
    pub session: Rc<Session>,
    stopwatch: Stopwatch,
    spacers: Vec<Buffer>,
    prepared: HashMap<(Case, u32), Step>,
}

pub(crate) struct Timings {
    pub costs: Vec<u64>,
    /// They ran just before.
    pub warm_up_steps: usize,
    pub start: u64,
    pub end: u64,
}

impl Worker {
    pub(crate) fn new(port: &Port, stopwatch: Stopwatch) -> Outcome<Self> {
        Ok(Self {
            session: Rc::new(Session::open(port, rdmalab_verbs::page_size())?),
            stopwatch,
            spacers: Vec::new(),
            prepared: HashMap::new(),
        })
    }

    /// Waits at `start` whatever happens, so that no other thread is left there.
    pub(crate) fn measure(
        &mut self,
        case: Case,
        iterations: u32,
        start: &Barrier,
    ) -> Outcome<Timings> {
        let pace = Pace::of(&case, self.stopwatch.clock);
        let stopwatch = self.stopwatch;
        let steps = match (case.is_bandwidth(), pace) {
            (true, Pace::Rested) => RESTED_RUNS,
            (true, _) => 1,
            (false, _) => iterations as usize,
        };
        let (session, rehearsals, mut settling_steps) = (self.session.clone(), steps / 8, 0);
        let warm = self.step(case, iterations).and_then(|step| {
            if matches!(pace, Pace::Rested)
                && case.operation == Operation::Control(Control::AllocPd)
            {
                settling_steps = settle::slabs(&session)?;
            }
            (0..rehearsals).try_for_each(|_| step())?;
            Ok(step)
        });
        // Filled now, so that the loop neither allocates nor takes a page fault.
        let mut costs = vec![u64::MAX; steps];
        start.wait();
        let (start, end) = time(warm?, pace, &mut costs, || stopwatch.now())?;
        Ok(Timings {
            costs,
            warm_up_steps: settling_steps + rehearsals,
            start,
            end,
        })
    }

    /// Due once, when every case has made the objects that it keeps.
    pub(crate) fn settle(&mut self) -> Outcome {
        self.spacers = settle::address_space(&self.session)?;
        for ((case, _), step) in &mut self.prepared {
            if matches!(case.operation, Operation::Control(_)) && case.size.0 <= 1 << 20 {
                settle::object_ids(step)?;
            }
        }
        Ok(())
    }

    fn step(&mut self, case: Case, iterations: u32) -> Outcome<&mut Step> {
        let session = &self.session;
        Ok(match self.prepared.entry((case, iterations)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut step = match case.operation {
                    Operation::Control(which) => control::prepare(session, which, case.size.0),
                    Operation::Latency(verb) => data::latency(session, &case, verb),
                    Operation::Bandwidth(verb) => data::bandwidth(session, &case, verb, iterations),
                }?;
                // The first step faults in pages and code.
                step()?;
                entry.insert(step)
            }
        })
    }
}

#[derive(Clone, Copy)]
enum Pace {
    BackToBack,
    /// Steps a second. Each is timed from when it was due, so a stall counts against every step
    /// that it held up.
    Fixed(u32),
    /// A [`REST`] before each step, which is not counted.
    Rested,
}

impl Pace {
    fn of(case: &Case, clock: Clock) -> Self {
        match (case.rate, case.operation, clock) {
            (Some(rate), ..) => Self::Fixed(rate),
            (None, Operation::Control(_) | Operation::Bandwidth(_), Clock::Instructions)
                if case.threads == 1 =>
            {
                Self::Rested
            }
            _ => Self::BackToBack,
        }
    }
}

/// Fills `costs`, and returns the start, and the end as it would be with no rests.
fn time(
    step: &mut dyn FnMut() -> Outcome,
    pace: Pace,
    costs: &mut [u64],
    now: impl Fn() -> u64,
) -> Outcome<(u64, u64)> {
    let start = now();
    let (mut last, mut rested) = (start, 0);
    for (index, cost) in costs.iter_mut().enumerate() {
        let began = match pace {
            Pace::BackToBack => last,
            Pace::Fixed(rate) => {
                let due = start + index as u64 * 1_000_000_000 / u64::from(rate);
                while now() < due {
                    std::hint::spin_loop();
                }
                due
            }
            Pace::Rested => {
                std::thread::sleep(REST);
                let awake = now();
                rested += awake - last;
                awake
            }
        };
        step()?;
        last = now();
        *cost = last - began;
    }
    Ok((start, last - rested))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Six steps that cost 10, but for the second, which stalls for 350. Reading the clock costs 1.
    fn costs_at(pace: Pace) -> [u64; 6] {
        let clock = Cell::new(0);
        let pass = |ns| clock.replace(clock.get() + ns);
        let mut durations = [10, 350, 10, 10, 10, 10].into_iter();
        let mut step = || {
            pass(durations.next().unwrap());
            Ok(())
        };
        let mut costs = [0; 6];
        time(&mut step, pace, &mut costs, || pass(1)).unwrap();
        costs
    }

    #[test]
    fn at_a_fixed_rate_a_stall_counts_against_the_steps_that_it_delays() {
        assert_eq!(costs_at(Pace::BackToBack), [11, 351, 11, 11, 11, 11]);
        assert_eq!(
            costs_at(Pace::Fixed(10_000_000)),
            [12, 351, 263, 175, 87, 11]
        );
    }
}
