//! The time that a measurement counts.

use std::time::Duration;

use nix::{time::ClockId, unistd::Pid};
use rdmalab_protocol::Clock;
use rdmalab_verbs::monotonic_ns;

/// It stands still while the firmware model runs.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch {
    pub clock: Clock,
    model: Option<ClockId>,
}

impl Stopwatch {
    /// `model` is the model's process.
    pub(crate) fn new(clock: Clock, model: Option<u32>) -> rdmalab_verbs::Result<Self> {
        let model = model
            .map(|pid| ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)))
            .transpose();
        Ok(Self {
            clock,
            model: model.map_err(|errno| rdmalab_verbs::Error::Host {
                what: "find the device model's clock",
                errno,
            })?,
        })
    }

    pub(crate) fn has_model(self) -> bool {
        self.model.is_some()
    }

    pub(crate) fn now(self) -> u64 {
        let Some(model) = self.model else {
            return monotonic_ns();
        };
        let spent = || {
            model
                .now()
                .map_or(0, |time| Duration::from(time).as_nanos() as u64)
        };
        // The model can take the CPU between two readings.
        loop {
            let (before, now) = (spent(), monotonic_ns());
            if spent() == before {
                return now.saturating_sub(before);
            }
        }
    }
}
