//! The second device that one workload needs.

use rdmalab_protocol::{
    Result,
    workload::{Quirk, Spec},
};

use crate::{device::Device, software::PEER};

/// Adds it on the far end of the lab's link, and gives its name. No other workload gets one, and
/// nor does a target that has no such link.
pub(crate) fn add(workload: &Spec, first: &Device) -> Result<Option<String>> {
    if !workload.has(Quirk::SecondDevice) || !first.is_on_lab_link() {
        return Ok(None);
    }
    let second = Device {
        name: format!("{}1", first.provider),
        netdev: PEER.into(),
        ..first.clone()
    };
    second.create().map(|()| Some(second.name))
}
