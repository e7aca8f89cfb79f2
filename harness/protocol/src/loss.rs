//! The ways in which a target, a tracer or a workload ends a trial early. Each is exit code 1.

use std::process::ExitStatus;

use crate::{error::Error, kernel_log, observation::Observation, size::Size};

/// Something sent more than its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flood {
    #[error("{0} printed a line that is longer than the limit of {1}")]
    Line(&'static str, Size),
    #[error("{0} printed more than the output limit of {1}; RDMALAB_OUTPUT_LIMIT raises it")]
    Total(&'static str, Size),
}

/// Why a target takes no more jobs.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Breakdown {
    /// What the guest's console shows.
    #[error("{0}")]
    Crashed(&'static str),
    #[error("the {0} hung: it was silent for {1} s")]
    Silent(&'static str, u64),
    #[error("the job hung: the {0} still answered, but had not finished after {1} s")]
    Overdue(&'static str, u64),
    #[error("the host was lost")]
    Disconnected,
    #[error("the guest rebooted")]
    Rebooted,
    #[error("QEMU died ({0})")]
    QemuDied(ExitStatus),
    #[error("QEMU closed its output")]
    QemuClosed,
    #[error(transparent)]
    Flooded(Flood),
}

/// The end of a target.
#[derive(Clone, Debug)]
pub struct Loss {
    pub breakdown: Breakdown,
    /// All that its kernel or its launcher printed since its last job began.
    pub console: String,
    /// The part of that to show.
    pub excerpt: String,
}

impl From<Loss> for Error {
    fn from(loss: Loss) -> Self {
        Self::TargetLost {
            what: loss.breakdown.to_string(),
            console: loss.excerpt,
        }
    }
}

impl From<Flood> for Error {
    fn from(flood: Flood) -> Self {
        Self::TargetLost {
            what: flood.to_string(),
            console: String::new(),
        }
    }
}

impl From<&Loss> for Observation {
    fn from(loss: &Loss) -> Self {
        let complaint = kernel_log::first_complaint(loss.console.lines());
        let is_shown = |line: &String| loss.excerpt.contains(line);
        Self::Crashed {
            what: loss.breakdown.to_string(),
            console: loss.excerpt.clone(),
            hung: matches!(
                loss.breakdown,
                Breakdown::Silent(..) | Breakdown::Overdue(..)
            ),
            earlier: complaint
                .map(|it| it.lines)
                .filter(|lines| !lines.iter().all(is_shown))
                .unwrap_or_default(),
        }
    }
}
