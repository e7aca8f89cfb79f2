//! What the model's owner can ask of it: one line of JSON each way.

use std::collections::BTreeMap;

use rdmalab_protocol::{Fault, Firing, LinkLayer, Provider};
use serde::{Deserialize, Serialize};

/// The first line. The model answers it once a driver can be loaded.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub provider: Provider,
    pub link_layer: LinkLayer,
    /// The contents of [`crate::LAYOUT_SECTION`].
    pub layouts: Vec<u8>,
}

/// Every later line.
#[derive(Debug, Serialize, Deserialize)]
pub enum ModelOrder {
    /// Replaces the armed faults, whose random choices this seed decides.
    Arm(Vec<Fault>, u64),
    /// Disarms the faults, and brings the port back up.
    Disarm,
    /// Crashes firmware, so that the driver must reset the device.
    Crash,
    /// Gives the firings since the last time, and each fault's hits.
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
    /// How many commands each fault saw.
    pub hits: Vec<u64>,
    /// Each command's CLOCK_MONOTONIC time and opcode.
    pub commands: Vec<(u64, u16)>,
    /// By kind. The keys in the driver's cache are left out.
    pub objects: BTreeMap<String, u64>,
    pub cached_keys: u64,
    /// Firmware lost all of its objects since the mark.
    pub was_reset: bool,
    /// How often each was refused.
    pub unknown: BTreeMap<String, u64>,
}
