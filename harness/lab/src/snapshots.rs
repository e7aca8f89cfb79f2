//! The saved guests of one command, which its runners share.

use std::sync::{Arc, Mutex};

use rdmalab_protocol::{Machine, job::Injection};

use crate::{journal::lock, target::Snapshot};

/// Each was saved with its probes set up, and before any trial.
#[derive(Clone, Default)]
pub(crate) struct Snapshots(Arc<Mutex<Vec<Saved>>>);

#[derive(Clone)]
pub(crate) struct Saved {
    pub machine: Machine,
    pub injection: Option<Arc<Injection>>,
    pub snapshot: Arc<Snapshot>,
}

impl Saved {
    pub(crate) fn has(&self, injection: Option<&Arc<Injection>>) -> bool {
        self.injection.as_ref().map(Arc::as_ptr) == injection.map(Arc::as_ptr)
    }
}

impl Snapshots {
    /// One of this machine that has this injector open, or else any of this machine.
    pub(crate) fn nearest(
        &self,
        machine: Machine,
        injection: Option<&Arc<Injection>>,
    ) -> Option<Saved> {
        let all = lock(&self.0);
        let like = all.iter().filter(|saved| saved.machine == machine);
        like.max_by_key(|saved| saved.has(injection)).cloned()
    }

    pub(crate) fn add(&self, saved: Saved) {
        lock(&self.0).push(saved);
    }
}
