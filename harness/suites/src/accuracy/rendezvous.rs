//! Keeps two hosts in step for the trials that they run together.

use std::sync::mpsc::{self, Receiver, Sender};

/// One host's half. Once the other half is dropped, nothing waits for it.
pub(crate) struct Rendezvous(Sender<()>, Receiver<()>);

impl Rendezvous {
    pub(crate) fn halves() -> [Self; 2] {
        let ((first, from_first), (second, from_second)) = (mpsc::channel(), mpsc::channel());
        [Self(first, from_second), Self(second, from_first)]
    }

    pub(crate) fn await_peer(&self) {
        let _ = self.0.send(());
        let _ = self.1.recv();
    }
}
