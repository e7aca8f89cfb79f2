//! Decides what failed first in an episode, and what only followed.

use std::sync::Arc;

use rdmatrace_model::{
    cause::Cause,
    outcome::{DEVICE_LAG, Ending, SECOND},
};
use serde::Serialize;

use super::failure::{self, Failure, Reach};

/// The longest that a peer is taken to need to notice. NCCL's retries alone can take minutes.
pub(super) const AFTERMATH: i64 = 600 * SECOND;

/// What ended or stalled one attempt of a job.
#[derive(Serialize)]
pub struct Finding {
    /// Null for the records that name none.
    pub job: Option<Arc<str>>,
    /// Which of the job's runs in these records it is, from 1.
    pub attempt: Option<usize>,
    pub uid: Option<u32>,
    /// How the processes that had the failures ended.
    pub outcome: &'static str,
    pub first: Failure,
    pub remedy: Option<&'static str>,
    /// The first failure only shows that something was wrong at its peer, or on the way there.
    pub began_elsewhere: bool,
    /// Failures on other hosts that may have been first, for all that the clocks can tell.
    pub too_close: Vec<Failure>,
    pub consequences: Vec<Failure>,
    /// Later failures that the first does not explain.
    pub others: Vec<Failure>,
}

impl Finding {
    /// `skew` is in microseconds.
    pub(super) fn of(
        (job, attempt): (Option<Arc<str>>, Option<usize>),
        uid: Option<u32>,
        ending: Ending,
        failures: Vec<Failure>,
        skew: i64,
    ) -> Option<Self> {
        let (mut failures, is_one_job) = (failure::fold(failures), job.is_some());
        let earliest = failures.first()?;
        let slack = |a: &Failure, b: &Failure| a.within + if a.host == b.host { 0 } else { skew };
        // A cause can be stamped later than its effect.
        let could_cause_it = |other: &Failure| match other.reach {
            Reach::Device => {
                explains(other, earliest, is_one_job)
                    && other.time <= earliest.time + slack(earliest, other) + DEVICE_LAG
            }
            Reach::Local => {
                is_one_job
                    && earliest.reach == Reach::Remote
                    && other.time <= earliest.time + slack(earliest, other)
            }
            Reach::Remote => false,
        };
        let place = failures
            .iter()
            .position(could_cause_it)
            .filter(|_| earliest.reach != Reach::Device);
        let first = failures.remove(place.unwrap_or(0));
        let (mut too_close, mut consequences, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for failure in failures {
            let is_close =
                failure.host != first.host && failure.time <= first.time + slack(&first, &failure);
            // That a dead link makes its peers time out needs no clock.
            let is_certain = first.reach == Reach::Device
                && failure.reach == Reach::Remote
                && explains(&first, &failure, is_one_job);
            if is_close && !is_certain {
                too_close.push(failure);
            } else if explains(&first, &failure, is_one_job)
                && failure.time <= first.time + AFTERMATH
            {
                consequences.push(failure);
            } else {
                others.push(failure);
            }
        }
        let remedy = Cause::named(&first.cause).map(|known| known.remedy);
        Some(Finding {
            job,
            attempt,
            uid,
            outcome: match ending {
                Ending::Failed => "failed",
                Ending::Stopped => "stopped",
                Ending::Running => "running",
                Ending::Well | Ending::Unknown => "unknown",
            },
            remedy,
            began_elsewhere: first.reach == Reach::Remote,
            first,
            too_close,
            consequences,
            others,
        })
    }

    pub(super) fn into_failures(self) -> Vec<Failure> {
        [
            vec![self.first],
            self.too_close,
            self.consequences,
            self.others,
        ]
        .concat()
    }
}

/// Whether `effect` is something that `cause` brings about. Nearness in time is no evidence of
/// that: a shared device, a peer's address or a shared job is.
fn explains(cause: &Failure, effect: &Failure, is_one_job: bool) -> bool {
    let is_its_device = cause.reach == Reach::Device
        && (&cause.host, &cause.device) == (&effect.host, &effect.device);
    let is_of_a_dead_device = &*effect.cause == "unknown"
        || [
            Cause::LinkLost,
            Cause::DeviceFault,
            Cause::DeviceRemoved,
            Cause::FirmwareDown,
            Cause::FirmwareTimeout,
            Cause::EmptyGidSlot,
        ]
        .iter()
        .any(|it| *it.name == *effect.cause);
    let is_its_peer = match effect.peer.filter(|_| !cause.addresses.is_empty()) {
        Some(peer) => cause.addresses.contains(&peer) || is_its_device,
        None => is_one_job || is_its_device,
    };
    (effect.reach == Reach::Remote && is_its_peer) || (is_its_device && is_of_a_dead_device)
}
