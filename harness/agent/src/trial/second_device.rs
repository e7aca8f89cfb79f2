//! The second device that one workload needs.

use rdmalab_protocol::{
    Result,
    workload::{Quirk, Spec},
};

use crate::{
    device::Device,
    software::{NETDEV, PEER},
};

/// Adds it on the far end of the lab's link, and gives its name. No other workload gets one, and
/// nor does a target that has no such link.
pub(crate) fn add(workload: &Spec, first: &Device) -> Result<Option<String>> {
    let has_link =
        first.netdev == NETDEV && std::path::Path::new("/sys/class/net").join(PEER).exists();
    if !workload.has(Quirk::SecondDevice) || !first.provider.is_software() || !has_link {
        return Ok(None);
    }
    let second = Device {
        name: format!("{}1", first.provider),
        netdev: PEER.into(),
        ..first.clone()
    };
    second.create().map(|()| Some(second.name))
}
