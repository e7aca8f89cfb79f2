//! Every deadline, and the bound on what a tracer or a workload may send.

use std::{env, fmt::Display, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Context, Error, Result},
    size::Size,
    words::within,
};

/// The longest line that a tracer or a built-in workload may print.
pub const LONGEST_LINE: Size = Size(1 << 20);

/// What the harness waits for. Each is a number of sixths of `RDMALAB_PATIENCE_SECONDS`.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    /// A killed process ends.
    Kill,
    /// A device, an address or another run's lock becomes usable.
    Device,
    /// The target gives a sign of life.
    Silence,
    /// The same in a sweep, where a lock that is left spinning may silence many guests.
    SweepSilence,
    /// A real host puts everything back.
    Farewell,
    /// A tracer that is not busy becomes ready.
    TracerStart,
    /// A tracer becomes ready, however much work it has.
    BusyTracerStart,
    TracerStop,
    /// A sweep's workload answers.
    Answer,
    /// A job ends, apart from the time that its scenario gives it.
    Job,
    Boot,
    /// One workload is measured once.
    Measurement,
    /// A sweep's case, a survey or a run of perftest ends.
    LongJob,
    /// An agent starts on a real host, where a Slurm job may wait in its queue.
    Connect,
    /// A real host comes back after `--reset-command`.
    Reset,
}

impl Wait {
    fn sixths(self) -> u32 {
        match self {
            Self::Kill => 1,
            Self::Device | Self::SweepSilence => 3,
            Self::Silence | Self::Farewell | Self::TracerStop => 6,
            Self::Answer => 9,
            Self::TracerStart => 12,
            Self::Job => 18,
            Self::Boot | Self::Measurement => 30,
            Self::LongJob | Self::Connect | Self::BusyTracerStart => 60,
            Self::Reset => 90,
        }
    }
}

/// The limits that hold on one target. Deadlines are on the host's clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    patience_s: u32,
    silence_s: Option<u32>,
    tracer_s: Option<u32>,
    slowdown: f64,
    /// The most that one tracer, or one trial's command, may print.
    pub output: Size,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            patience_s: 60,
            silence_s: None,
            tracer_s: None,
            slowdown: 1.0,
            output: Size(64 << 20),
        }
    }
}

impl Limits {
    /// What the agent's speed test takes in an emulated guest, on a host for which the plain
    /// deadlines are ample.
    const REFERENCE: Duration = Duration::from_millis(200);
    /// A host that stalls during the speed test must not put the deadlines out of reach.
    const MOST_SLOWDOWN: f64 = 10.0;

    /// The user's settings, for a target whose speed is not known yet.
    pub fn from_environment() -> Result<Self> {
        const PATIENCE: &str = "RDMALAB_PATIENCE_SECONDS";
        let default = Self::default();
        let patience_s = setting(PATIENCE)?.unwrap_or(default.patience_s);
        Ok(Self {
            patience_s: within(PATIENCE, patience_s, 1..=86_400).map_err(Error::BadInput)?,
            silence_s: setting("RDMALAB_SILENCE_SECONDS")?,
            tracer_s: setting("RDMALAB_TRACER_SECONDS")?,
            output: setting("RDMALAB_OUTPUT_LIMIT")?.unwrap_or(default.output),
            ..default
        })
    }

    /// The limits of a target whose speed test took `elapsed`. A fast target's are the plain ones,
    /// since its host may get busy later.
    pub fn at_speed(self, elapsed: Duration) -> Self {
        let slowdown = elapsed.div_duration_f64(Self::REFERENCE);
        Self {
            slowdown: slowdown.clamp(1.0, Self::MOST_SLOWDOWN),
            ..self
        }
    }

    /// A guest may then stand still for a day.
    pub fn for_a_debugger(self) -> Self {
        Self {
            patience_s: 86_400,
            silence_s: None,
            ..self
        }
    }

    /// How long to wait.
    pub fn of(&self, wait: Wait) -> Duration {
        let fixed = match wait {
            Wait::Silence | Wait::SweepSilence => self.silence_s,
            Wait::TracerStart | Wait::BusyTracerStart | Wait::TracerStop => self.tracer_s,
            _ => None,
        };
        let seconds = fixed.unwrap_or_else(|| self.stretch(10 * wait.sixths()));
        Duration::from_secs(seconds.into())
    }

    /// What `RDMALAB_SILENCE_SECONDS` says.
    pub fn fixed_silence(&self) -> Option<Duration> {
        self.silence_s.map(|_| self.of(Wait::Silence))
    }

    /// What becomes of a deadline that suits the default patience and the reference's speed.
    pub fn stretch(&self, seconds: u32) -> u32 {
        let plain = f64::from(seconds) * f64::from(self.patience_s);
        (plain / f64::from(Self::default().patience_s) * self.slowdown).ceil() as u32
    }
}

fn setting<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let text = env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| text.trim().parse().or_bad_input(name))
        .transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deadlines_follow_the_setting_and_the_speed() {
        let seconds = |limits: Limits| [Wait::Silence, Wait::Job].map(|w| limits.of(w).as_secs());
        let plain = Limits::default();
        let patient = Limits {
            patience_s: 90,
            ..plain
        };
        let fixed = Limits {
            silence_s: Some(8),
            ..plain
        };
        assert_eq!(seconds(plain.at_speed(Duration::ZERO)), [60, 180]);
        assert_eq!(seconds(patient.at_speed(Limits::REFERENCE * 2)), [180, 540]);
        assert_eq!(seconds(fixed.at_speed(Limits::REFERENCE * 1000)), [8, 1800]);
    }
}
