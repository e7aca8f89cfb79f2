//! Does something to a link once traffic flows on it.

use std::{
    fs,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use rdmalab_protocol::{Result, Wait, cannot_run};

use crate::clock::Deadline;

const POLL: Duration = Duration::from_millis(2);

/// Dropping it gives up waiting, or lets the act finish.
pub(crate) struct Watch(Option<(Sender<()>, JoinHandle<()>)>);

impl Watch {
    /// `path` is a file that counts packets.
    pub(crate) fn new(
        path: String,
        packets: u64,
        act: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Self {
        let received = move || {
            let text = fs::read_to_string(&path).unwrap_or_default();
            text.trim().parse().unwrap_or(0_u64)
        };
        let (enough, (sender, stop)) = (received() + packets, mpsc::channel());
        let watch = move || {
            while received() < enough {
                if stop.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout) {
                    return eprintln!("rdmalab agent: too little traffic came to break the link");
                }
            }
            if let Err(error) = act() {
                eprintln!("rdmalab agent: cannot break the link: {error}");
            }
        };
        Self(Some((sender, thread::spawn(watch))))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some((keep_watching, thread)) = self.0.take() {
            drop(keep_watching);
            thread.join().expect("watching does not panic");
        }
    }
}

pub(crate) fn wait_for<T>(what: &str, look: impl Fn() -> Option<T>) -> Result<T> {
    let deadline = Deadline::of(Wait::Device);
    while !deadline.passed() {
        if let Some(found) = look() {
            return Ok(found);
        }
        thread::sleep(5 * POLL);
    }
    cannot_run!("timed out while waiting for {what}")
}
