//! Decides what failed first in a job, and what only followed.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use rdmatrace_model::cause;
use serde::Serialize;

use super::{
    failure::{Failure, Reach},
    gather::Gathered,
};

const SECOND: i64 = 1_000_000;
/// The kernel passes a lost carrier on up to a second late, and mlx5 looks at its health every 2 to 3.
const DEVICE_LAG: i64 = 3 * SECOND;
/// The longest that a peer is taken to need to notice. NCCL's retries alone can take minutes.
const AFTERMATH: i64 = 600 * SECOND;

/// What happened to one job.
#[derive(Serialize)]
pub(super) struct Finding {
    /// Null for the records that name none.
    pub job: Option<Arc<str>>,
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

/// `skew` is in microseconds.
pub(super) fn all(gathered: Gathered, skew: i64) -> Vec<Finding> {
    let of_devices = gathered.of_devices.into_vec();
    let (mut by_host, mut by_address) = (
        HashMap::<&str, Vec<usize>>::new(),
        HashMap::<IpAddr, Vec<usize>>::new(),
    );
    for (index, event) in of_devices.iter().enumerate() {
        by_host.entry(&event.host).or_default().push(index);
        event
            .addresses
            .iter()
            .for_each(|&address| by_address.entry(address).or_default().push(index));
    }
    let (mut findings, mut is_claimed, mut jobless) =
        (Vec::new(), vec![false; of_devices.len()], Vec::new());
    for (job, records) in gathered.jobs {
        let mut failures = records.failures.into_vec();
        let Some(began) = failures.iter().map(|failure| failure.time).min() else {
            continue;
        };
        if job.is_none() {
            jobless = failures;
            continue;
        }
        let on_its_devices = records.places.iter().flat_map(|(host, device)| {
            let all = by_host.get(&**host).into_iter().flatten();
            all.filter(|&&index| of_devices[index].device == *device)
        });
        let at_its_peers = failures
            .iter()
            .filter_map(|failure| by_address.get(&failure.peer?))
            .flatten();
        let is_near = |&index: &usize| (of_devices[index].time - began).abs() <= AFTERMATH;
        let mut felt = Vec::from_iter(on_its_devices.chain(at_its_peers).copied().filter(is_near));
        felt.sort();
        felt.dedup();
        for index in felt {
            is_claimed[index] = true;
            failures.push(of_devices[index].clone());
        }
        findings.extend(one(job, failures, skew));
    }
    // Failures with no job may have felt an event that a job felt too.
    let is_wanted = |index: usize, event: &Failure| {
        !is_claimed[index]
            || jobless.iter().any(|own| {
                own.host == event.host
                    || own.peer.is_some_and(|peer| event.addresses.contains(&peer))
            })
    };
    let rest = Vec::from_iter(
        of_devices
            .iter()
            .enumerate()
            .filter(|(index, event)| is_wanted(*index, event))
            .map(|(_, event)| event.clone()),
    );
    findings.extend(one(None, [jobless, rest].concat(), skew));
    findings.sort_by_key(|finding| finding.first.time);
    findings
}

fn one(job: Option<Arc<str>>, mut failures: Vec<Failure>, skew: i64) -> Option<Finding> {
    failures.sort_by(|a, b| {
        (a.time, a.reach, &a.host, &a.what, &a.cause, &a.device)
            .cmp(&(b.time, b.reach, &b.host, &b.what, &b.cause, &b.device))
    });
    let earliest = failures.first()?;
    let slack = |a: &Failure, b: &Failure| a.within + if a.host == b.host { 0 } else { skew };
    // A cause can be stamped later than its effect.
    let could_cause_it = |other: &Failure| match other.reach {
        Reach::Device => {
            explains(other, earliest)
                && other.time <= earliest.time + slack(earliest, other) + DEVICE_LAG
        }
        Reach::Local => {
            earliest.reach == Reach::Remote && other.time <= earliest.time + slack(earliest, other)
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
        let is_certain = first.reach == Reach::Device && failure.reach == Reach::Remote;
        if is_close && !is_certain {
            too_close.push(failure);
        } else if explains(&first, &failure) && failure.time <= first.time + AFTERMATH {
            consequences.push(failure);
        } else {
            others.push(failure);
        }
    }
    let remedy = cause::all()
        .find(|known| *known.name == *first.cause)
        .map(|known| known.remedy);
    Some(Finding {
        job,
        remedy,
        began_elsewhere: first.reach == Reach::Remote,
        first,
        too_close,
        consequences,
        others,
    })
}

/// Whether `effect` is something that `cause` brings about.
fn explains(cause: &Failure, effect: &Failure) -> bool {
    let is_its_device = cause.reach == Reach::Device
        && (&cause.host, &cause.device) == (&effect.host, &effect.device);
    let is_of_a_dead_device = [
        "unknown",
        "link_lost",
        "device_fault",
        "device_removed",
        "firmware_down",
        "firmware_timeout",
        "empty_gid_slot",
    ]
    .contains(&&*effect.cause);
    effect.reach == Reach::Remote || (is_its_device && is_of_a_dead_device)
}
