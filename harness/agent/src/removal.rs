//! Removes a device, without waiting for ever on a driver that cannot let go of it.

use std::{
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use rdmalab_protocol::Result;

use crate::stuck::{Hang, Patience, hang};

/// A removal of the device, on a thread that may never come back.
pub(crate) struct Removal {
    tid: u32,
    outcome: Receiver<Result<()>>,
}

impl Removal {
    pub(crate) fn begin(name: &str) -> Self {
        let ((started, tid), (done, outcome)) = (mpsc::channel(), mpsc::channel());
        let name = name.to_owned();
        thread::spawn(move || {
            let _ = started.send(nix::unistd::gettid().as_raw() as u32);
            let _ = done.send(crate::device::remove(&name));
        });
        Self {
            tid: tid.recv().unwrap_or_default(),
            outcome,
        }
    }

    /// Waits until the device is gone, or gives the hang that keeps it.
    pub(crate) fn finish(self) -> Result<Option<Hang>> {
        let patience = Patience::new();
        while !patience.has_run_out() {
            if let Ok(outcome) = self.outcome.recv_timeout(Duration::from_secs(1)) {
                return outcome.map(|()| None);
            }
        }
        Ok(Some(hang("the device cannot be removed", self.tid)))
    }
}
