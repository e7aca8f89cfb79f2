//! Talks to the module that lists the calls of the RDMA modules, and holds a CPU after one.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
};

use rdmalab_protocol::{Context, Result};
use serde::{Deserialize, Serialize};

const DEVICE: &str = "/dev/rdmalab_calls";

/// In the order of the module's `enum command`.
enum Command {
    AddRange,
    Trace,
    Arm,
    Open,
    Close,
    AwaitHold,
    TakeWork,
}

/// A place from which a module made a call.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct CallSite {
    /// The address that the call returns to.
    pub address: u64,
    pub callee: u64,
}

pub(crate) struct Calls(File);

impl Calls {
    pub(crate) fn open() -> Result<Self> {
        File::options()
            .write(true)
            .open(DEVICE)
            .map(Self)
            .or_cannot_run(DEVICE)
    }

    fn send(&self, command: Command, first: u64, second: u64) -> io::Result<()> {
        (&self.0).write_all(
            [command as u64, first, second]
                .map(u64::to_ne_bytes)
                .as_flattened(),
        )
    }

    /// Watches the calls that come from this code, for as long as the module is loaded.
    pub(crate) fn trace(&self, mut code: impl Iterator<Item = Range<u64>>) -> Result<()> {
        let added = code.try_for_each(|range| self.send(Command::AddRange, range.start, range.end));
        added
            .and_then(|()| self.send(Command::Trace, 0, 0))
            .or_cannot_run("cannot trace the driver's calls")
    }

    /// Forgets the last run. Gives false if the kernel allows no probe at the address to hold.
    pub(crate) fn arm(&self, hold: Option<u64>) -> bool {
        self.send(Command::Arm, hold.unwrap_or(0), 0).is_ok()
    }

    /// Lists the calls that any task makes during `work`, or holds the first that reaches the armed address.
    pub(crate) fn during(&self, work: impl FnOnce()) {
        // Neither can be refused.
        let _ = self.send(Command::Open, 0, 0);
        work();
        let _ = self.send(Command::Close, 0, 0);
    }

    /// Waits for the hold or for the end of the work, and says whether another CPU is held.
    pub(crate) fn await_hold(&self) -> bool {
        self.send(Command::AwaitHold, 0, 0).is_ok()
    }

    /// Runs on this CPU the work items that wait for the held one.
    pub(crate) fn take_work(&self) {
        // It cannot be refused.
        let _ = self.send(Command::TakeWork, 0, 0);
    }

    /// Each place once, in the order in which they were first reached.
    pub(crate) fn listed(&self) -> Result<Vec<CallSite>> {
        let bytes = fs::read(DEVICE).or_cannot_run(DEVICE)?;
        let numbers = Vec::from_iter(
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|&word| u64::from_ne_bytes(word)),
        );
        Ok(numbers
            .as_chunks()
            .0
            .iter()
            .map(|&[address, callee]| CallSite { address, callee })
            .collect())
    }
}
