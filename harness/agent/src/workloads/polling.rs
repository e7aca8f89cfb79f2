//! What a thread does between two polls that find nothing.

use std::time::Duration;

use rdmalab_verbs::{Error, host::set_real_time_priority, monotonic_ns};

use super::session::{Outcome, PATIENCE};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Polling {
    /// Software drivers do their work in kernel threads, which may need this CPU.
    #[default]
    Yield,
    /// The same for a thread with this real-time priority, which a plain yield would not give up.
    YieldFrom(i32),
    /// Polls without a pause, as perftest does.
    Spin,
}

impl Polling {
    /// For `threads` ordinary threads on `cpus`. A software driver needs a CPU beside each.
    pub(crate) fn for_threads(threads: usize, cpus: usize, is_software: bool) -> Self {
        match cpus >= threads * if is_software { 2 } else { 1 } {
            true => Self::Spin,
            false => Self::Yield,
        }
    }
}

/// Paces a polling loop, and ends it when nothing comes.
pub(crate) struct Waiter {
    polling: Polling,
    pauses: u32,
    since_ns: u64,
}

impl Waiter {
    /// Yielding for all of [`PATIENCE`] would take minutes on the instruction clock.
    const QUICK_PAUSES: u32 = 20_000;

    pub(crate) fn new(polling: Polling) -> Self {
        Self {
            polling,
            pauses: 0,
            since_ns: 0,
        }
    }

    pub(crate) fn pause(&mut self) -> Outcome {
        self.pauses = self.pauses.saturating_add(1);
        let is_long = self.pauses >= Self::QUICK_PAUSES;
        if self.pauses == Self::QUICK_PAUSES {
            self.since_ns = monotonic_ns();
        } else if is_long && Duration::from_nanos(monotonic_ns() - self.since_ns) > PATIENCE {
            return Err(Error::Timeout("completion").into());
        }
        match self.polling {
            Polling::Spin => {}
            _ if is_long => std::thread::sleep(Duration::from_micros(200)),
            Polling::Yield => std::thread::yield_now(),
            Polling::YieldFrom(priority) => {
                set_real_time_priority(0, 0)?;
                std::thread::yield_now();
                set_real_time_priority(0, priority)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_spin_only_where_they_and_the_driver_have_cpus() {
        assert_eq!(Polling::for_threads(4, 4, false), Polling::Spin);
        assert_eq!(Polling::for_threads(5, 4, false), Polling::Yield);
        assert_eq!(Polling::for_threads(1, 2, true), Polling::Spin);
        assert_eq!(Polling::for_threads(2, 2, true), Polling::Yield);
    }
}
