//! Keeps two hosts in step for the trials that they run together.

use std::{
    net::Ipv4Addr,
    sync::{
        mpsc,
        mpsc::{Receiver, Sender},
    },
};

/// One host's half. Once the other half is dropped, nothing waits for it.
pub struct Meeting {
    pub peer: Ipv4Addr,
    here: Sender<()>,
    there: Receiver<()>,
}

impl Meeting {
    pub fn between(addresses: [Ipv4Addr; 2]) -> [Self; 2] {
        let ((first, from_first), (second, from_second)) = (mpsc::channel(), mpsc::channel());
        [
            (addresses[1], first, from_second),
            (addresses[0], second, from_first),
        ]
        .map(|(peer, here, there)| Self { peer, here, there })
    }

    pub fn await_peer(&self) {
        let _ = self.here.send(());
        let _ = self.there.recv();
    }
}
