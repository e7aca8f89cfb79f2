//! When each step of a measurement starts, and the loop that times the steps.

use std::time::Duration;

use nix::time::{ClockId, ClockNanosleepFlags, clock_nanosleep};
use rdmalab_verbs::monotonic_ns;

use crate::workloads::session::Outcome;

/// Outlasts an RCU grace period, so that what one burst freed is there for the next. The
/// instruction clock skips idle time.
const REST_NS: u64 = 20_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Pace {
    BackToBack,
    /// Steps a second. Each is timed from when it was due, so a stall counts against every step
    /// that it held up.
    Fixed(u32),
    /// Bursts of at most so many steps between the kernel's ticks, with rests that are not counted.
    Bursts(Ticks, usize),
}

/// The times of the kernel's periodic timer interrupt, which costs as much as a small verb.
#[derive(Clone, Copy)]
pub(crate) struct Ticks {
    period_ns: u64,
    /// A time just after one of the ticks.
    after_ns: u64,
}

impl Ticks {
    /// Waits for one. While the CPU is busy, only a tick moves the coarse clock.
    pub(crate) fn find() -> nix::Result<Self> {
        let coarse = ClockId::CLOCK_MONOTONIC_COARSE;
        let period_ns = Duration::from(coarse.res()?).as_nanos() as u64;
        let before = coarse.now()?;
        while coarse.now()? == before {}
        Ok(Self {
            period_ns,
            after_ns: monotonic_ns(),
        })
    }

    /// Sleeps until just after a later tick, and gives the time of the tick that follows.
    pub(crate) fn rest(self) -> u64 {
        let periods = (monotonic_ns() + REST_NS - self.after_ns).div_ceil(self.period_ns);
        let due = self.after_ns + periods * self.period_ns;
        let (clock, flags) = (ClockId::CLOCK_MONOTONIC, ClockNanosleepFlags::TIMER_ABSTIME);
        // A signal only makes the rest shorter.
        let _ = clock_nanosleep(clock, flags, &Duration::from_nanos(due).into());
        due + self.period_ns
    }
}

/// Fills `costs`, and returns the start, and the end as it would be with no rests.
pub(crate) fn time(
    step: &mut dyn FnMut() -> Outcome,
    pace: Pace,
    costs: &mut [u64],
    now: impl Fn() -> u64,
) -> Outcome<(u64, u64)> {
    let start = now();
    let (mut last, mut rested) = (start, 0);
    let (mut tick_ns, mut began_ns, mut in_burst) = (0, 0, 0);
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
            Pace::Bursts(ticks, most) => {
                // A step is counted whatever it meets, or a rare and costly one could be lost.
                let here_ns = monotonic_ns();
                if in_burst == most || here_ns + 2 * (here_ns - began_ns) > tick_ns {
                    (tick_ns, in_burst) = (ticks.rest(), 0);
                }
                (began_ns, in_burst) = (monotonic_ns(), in_burst + 1);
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
