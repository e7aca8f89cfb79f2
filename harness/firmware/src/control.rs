//! What the model's owner can ask of it: one line of JSON each way.

use std::collections::BTreeMap;

use rdmatrace_model::firmware::Opcode;
use serde::{Deserialize, Serialize};

use crate::faults::{Firing, Rule};

/// What the port is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkLayer {
    Ethernet,
    InfiniBand,
}

/// The first line. The model answers it once a driver can be loaded.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub link_layer: LinkLayer,
    /// Older NICs, and many virtual functions, have no DEVX.
    pub has_devx: bool,
    /// The contents of [`crate::LAYOUT_SECTION`].
    pub layouts: Vec<u8>,
}

/// Every later line.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Replaces the rules.
    Arm(Vec<Rule>),
    /// Stops the rules, and brings the port back up.
    Disarm,
    /// Gives the firings since the last time, and each rule's hits.
    Firings,
    /// Starts or ends a list of every command, and gives the list so far.
    List(bool),
    /// Gives the objects made since the last mark that still exist, and the commands that the
    /// model did not know. Sets a new mark if told to.
    Audit { mark: bool },
}

/// The answer to any request.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub firings: Vec<Firing>,
    /// How many commands each rule saw.
    pub hits: Vec<u64>,
    /// Each command's CLOCK_MONOTONIC time and opcode.
    pub commands: Vec<(u64, Opcode)>,
    /// By kind. The keys in the driver's cache are left out.
    pub objects: BTreeMap<String, u64>,
    pub cached_keys: u64,
    /// Firmware lost all of its objects since the mark.
    pub was_reset: bool,
    /// How often each was refused.
    pub unknown: BTreeMap<String, u64>,
}
