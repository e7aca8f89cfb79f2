//! The port that a workload uses, and the path that conditions give it.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// Where a workload runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub device: String,
    pub number: u8,
    pub gid_index: u8,
    pub ipv4: Ipv4Addr,
    /// An address on the link that nothing answers.
    pub silent_ipv4: Ipv4Addr,
    pub peer_ipv4: Option<Ipv4Addr>,
    /// The path MTU to use, if it is not the port's own.
    pub mtu_bytes: Option<usize>,
}

/// What conditions change about the path that a workload is to take.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wiring {
    pub gid_index: Option<u8>,
    /// The device at the other end of the link.
    pub far: Option<Port>,
}
