//! What the user asks of a real host.

use std::time::Duration;

use rdmalab_protocol::{Licence, Provider};
use serde::{Deserialize, Serialize};

/// The device that the user asks for on a real host, and what may be done there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wishes {
    pub provider: Option<Provider>,
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
    pub mtu_bytes: Option<usize>,
    /// A software device on this interface or, if it is empty, on a private link.
    pub create_on: Option<String>,
    /// `doctor` has something to say about a host that has none.
    pub can_lack_device: bool,
    pub licence: Licence,
    /// After so long without a tick, the connection counts as dropped.
    pub silence: Duration,
}
