//! Work that a broken driver may never come back from, such as removing its device.

use std::{
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use crate::stuck::{Hang, Patience, hang};

/// Some work, on a thread of its own.
pub(crate) struct Background<T> {
    tid: u32,
    outcome: Receiver<T>,
}

impl<T: Send + 'static> Background<T> {
    pub(crate) fn begin(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let ((started, tid), (done, outcome)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let _ = started.send(nix::unistd::gettid().as_raw() as u32);
            let _ = done.send(work());
        });
        Self {
            tid: tid.recv().unwrap_or_default(),
            outcome,
        }
    }

    /// Waits for its outcome, or gives the hang that keeps it, with `what` for its words.
    pub(crate) fn finish(self, what: &str) -> Result<T, Hang> {
        let patience = Patience::new();
        while !patience.has_run_out() {
            if let Ok(outcome) = self.outcome.recv_timeout(Duration::from_secs(1)) {
                return Ok(outcome);
            }
        }
        Err(hang(what, self.tid))
    }
}
