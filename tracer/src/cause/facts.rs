//! The input of a diagnosis.

use std::net::{IpAddr, Ipv6Addr};

use rdmalab_bpf::trace::records::{call, device_facts, request};
use rdmatrace_model::errno::Errno;

use crate::{host::gid::Gid, origin::Origin};

/// All that is known of one failure.
pub struct Facts<'a> {
    pub verb: &'a str,
    pub errno: Errno,
    pub call: &'a call,
    pub origin: &'a Origin,
    pub device: Option<&'a device_facts>,
    /// The source GID that the call named.
    pub gid: Gid,
    pub is_roce: bool,
    /// The port that the path names is not active.
    pub is_port_down: bool,
    /// The routing table has no way to the peer from the source GID.
    pub lacks_route: bool,
    /// The address to be bound is on an interface that has an RDMA device.
    pub is_rdma_address: bool,
    /// The kernel asked the network for a neighbour's address during the call.
    pub asked_for_neighbour: bool,
    pub page_bytes: u64,
}

/// The address that a call names.
pub fn address(request: &request) -> IpAddr {
    match request.address {
        [a, b, c, d, ..] if i32::from(request.family) == libc::AF_INET => [a, b, c, d].into(),
        bytes => Ipv6Addr::from(bytes).to_canonical(),
    }
}
