//! Tells the kprobe programs which device each verbs node opens, since they cannot read that.

use std::collections::BTreeMap;

use rdmalab_bpf::trace::{
    Maps,
    records::{DEVICE_NAME_BYTES, device_node},
};
use rdmatrace_nldev as nldev;

use crate::host::files::{names, text};

const CLASS: &str = "/sys/class/infiniband_verbs";
/// The kernel's own `dev_t` has this many bits of minor number, unlike user space's.
const MINOR_BITS: u32 = 20;

/// The device name that the programs have for each node, by `dev_t`.
#[derive(Default)]
pub(super) struct Nodes(BTreeMap<u32, String>);

impl Nodes {
    /// Passes on what has changed. A node that cannot be named is tried again the next time.
    pub fn update(&mut self, maps: &Maps) {
        let present: BTreeMap<_, _> = names(CLASS).iter().filter_map(|node| read(node)).collect();
        self.0.retain(|&number, name| {
            present.get(&number) == Some(name) || maps.name_node(number, None).is_err()
        });
        for (number, name) in present {
            if self.0.get(&number) != Some(&name)
                && let Ok(index) = nldev::device_index(&name)
                && maps.name_node(number, Some(describe(index, &name))).is_ok()
            {
                self.0.insert(number, name);
            }
        }
    }
}

fn read(node: &str) -> Option<(u32, String)> {
    let number = text(format!("{CLASS}/{node}/dev"))?;
    let (major, minor) = number.split_once(':')?;
    let number = major.parse::<u32>().ok()? << MINOR_BITS | minor.parse::<u32>().ok()?;
    Some((number, text(format!("{CLASS}/{node}/ibdev"))?))
}

fn describe(index: u32, device: &str) -> device_node {
    let mut name = [0; DEVICE_NAME_BYTES as usize];
    std::iter::zip(&mut name, device.bytes()).for_each(|(to, byte)| *to = byte);
    device_node { index, name }
}
