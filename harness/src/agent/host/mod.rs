//! What an agent does on a real host and not in the lab: it chooses among the devices that are
//! there, asks before it changes anything, and puts everything back.

pub mod adapters;
pub mod janitor;

use std::{fs, path::Path, time::Duration};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};

use self::adapters::SYSFS;
use super::Device;
use crate::{
    error::{Error, Result},
    target::Provider,
};

/// What the user has allowed on this target. In the lab that is everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Licence {
    #[default]
    Observe,
    Change,
    Wedge,
}

impl Licence {
    /// `doing` completes "… needs".
    pub fn covers(self, needed: Self, doing: &str) -> Result<()> {
        match needed {
            _ if self >= needed => Ok(()),
            Self::Wedge => Err(Error::BadInput(format!(
                "{doing} can leave a kernel stuck until it reboots: on a real host that needs \
                 --allow-changes and --allow-wedging; --dry-run shows the plan"
            ))),
            _ => Err(Error::BadInput(format!(
                "on a real host, {doing} needs --allow-changes; --dry-run shows the plan"
            ))),
        }
    }
}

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

impl Wishes {
    pub(super) fn device(&self) -> Result<Device> {
        let found = match &self.create_on {
            Some(interface) => {
                self.licence.covers(Licence::Change, "creating a device")?;
                Device::create_on_host(self.provider.unwrap_or_default(), interface)
            }
            None => adapters::choose(Path::new(SYSFS), self),
        };
        let mut device = match found {
            Err(Error::CannotRun(_)) if self.can_lack_device => Device::default(),
            other => other?,
        };
        device.mtu_bytes = self.mtu_bytes;
        stay_near(&device.name);
        Ok(device)
    }
}

/// Keeps this process, and so its children, on the allowed CPUs that are local to the adapter.
fn stay_near(device: &str) {
    let this = Pid::from_raw(0);
    let list = fs::read_to_string(format!("{SYSFS}/{device}/device/local_cpulist"));
    let (Ok(list), Ok(allowed)) = (list, sched_getaffinity(this)) else {
        return;
    };
    let mut near = CpuSet::new();
    for cpu in cpus(&list).filter(|&cpu| allowed.is_set(cpu) == Ok(true)) {
        let _ = near.set(cpu);
    }
    // An empty set is refused, which leaves things as they were.
    let _ = sched_setaffinity(this, &near);
}

/// Reads `0-3,8`.
fn cpus(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_a_list_of_cpus() {
        assert_eq!(super::cpus("0-2,8\n").collect::<Vec<_>>(), [0, 1, 2, 8]);
    }
}
