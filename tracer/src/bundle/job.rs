//! Picks one job's records from those of a whole host.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use chrono::DateTime;
use rdmatrace_model::{job::Job, record::Record};

use super::incidents::Stamped;

const MOST_RECORDS: usize = 200;
/// A port's event can be the cause of a failure that comes this much later.
const EVENT_LEAD: Duration = Duration::from_secs(600);

/// What is known of the job that a bundle is about.
pub(super) struct Subject {
    /// What the scheduler or the container runtime says.
    pub job: Job,
    pub cgroup: Option<String>,
    pub uid: u32,
    /// Absent if it is not known.
    pub started: Option<SystemTime>,
    pub members: Members,
}

/// How the job's processes are told from others, where no scheduler says.
pub(super) enum Members {
    /// The tracer marks the records of this program's descendants.
    Descendants,
    /// The process that `--pid` names, and its descendants.
    Processes(BTreeSet<u32>),
    /// The user's last job to fail. In a file that the user has named, a record of no known user
    /// counts as that user's, and root may take anyone's.
    LastOfUser { is_named_file: bool },
}

/// Pods go by their ids, since two users' pods can have like names.
fn scheduled(job: &Job) -> Option<&str> {
    job.slurm_job.as_deref().or(job.pod.as_deref())
}

fn time_of(one: &Stamped) -> Option<SystemTime> {
    Some(DateTime::parse_from_rfc3339(&one.stamp.time).ok()?.into())
}

/// The process and the cgroup of a record that has them.
fn process_of(record: &Record) -> Option<(u32, Option<&str>)> {
    match record {
        Record::Incident(it) => Some((it.caller.pid, it.caller.cgroup.as_deref())),
        Record::Mismatch(it) => Some((it.caller.pid, it.caller.cgroup.as_deref())),
        Record::Event(it) => Some((it.pid?, it.cgroup.as_deref())),
        _ => None,
    }
}

/// What the records of one job have in common.
fn owner(one: &Stamped) -> Option<(Option<&str>, Option<u32>)> {
    let (_, cgroup) = process_of(&one.record)?;
    match one.stamp.job.as_ref().and_then(scheduled) {
        Some(name) => Some((Some(name), None)),
        None => Some((cgroup, one.stamp.uid)),
    }
}

impl Subject {
    /// Whether a record may be the job's. An event of a port concerns every job, but a completion
    /// error that names no process could be anyone's.
    pub fn may_own(&self, one: &Stamped) -> bool {
        let Some((pid, cgroup)) = process_of(&one.record) else {
            return matches!(&one.record, Record::Event(event) if event.wc_status.is_none());
        };
        let (job, uid) = (one.stamp.job.as_ref(), one.stamp.uid);
        let is_same_job = scheduled(&self.job).map(|own| job.and_then(scheduled) == Some(own));
        match (&self.members, is_same_job) {
            (_, Some(true)) => true,
            (Members::Descendants, _) => job.is_some_and(|job| job.descendant),
            // An earlier process may have had the same id.
            (Members::Processes(pids), _) => pids.contains(&pid) && self.is_since_start(one),
            (Members::LastOfUser { .. }, Some(false)) => false,
            (&Members::LastOfUser { is_named_file }, None) => match uid {
                Some(uid) => uid == self.uid || (is_named_file && self.uid == 0),
                None => is_named_file || (cgroup.is_some() && cgroup == self.cgroup.as_deref()),
            },
        }
    }

    fn is_since_start(&self, one: &Stamped) -> bool {
        (time_of(one).zip(self.started)).is_none_or(|(time, started)| time >= started)
    }

    /// Keeps the job's latest records, of those that [`Subject::may_own`] has passed.
    pub fn narrow(&self, records: Vec<Stamped>) -> Vec<Stamped> {
        let last = records.iter().rev().find_map(owner);
        let is_guessed = matches!(self.members, Members::LastOfUser { .. });
        let is_own = |one: &Stamped| owner(one).is_some() && (!is_guessed || owner(one) == last);
        let first = records.iter().filter(|one| is_own(one)).find_map(time_of);
        let since = (first.and_then(|time| time.checked_sub(EVENT_LEAD)))
            .into_iter()
            .chain(self.started)
            .min();
        let is_meanwhile = |one: &Stamped| {
            owner(one).is_none() && (time_of(one).zip(since)).is_none_or(|(time, at)| time >= at)
        };
        let kept = records
            .iter()
            .filter(|one| is_own(one) || is_meanwhile(one));
        let mut kept = Vec::from_iter(kept.cloned());
        kept.split_off(kept.len().saturating_sub(MOST_RECORDS))
    }
}
