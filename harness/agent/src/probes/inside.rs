//! What a sweep sees inside the driver: its error exits, and its private counters.

use std::{collections::BTreeMap, fs};

use rdmalab_bpf::driver::{Counters, Coverage};
use rdmalab_protocol::{Context, Result, sweep::split_place};

use super::baseline::Counts;
use crate::{device::Device, faults::Inspector, system::SYSFS};

pub(crate) struct Exits {
    coverage: Coverage,
    places: BTreeMap<u64, String>,
}

impl Exits {
    pub(crate) fn watch(inspector: &Inspector, places: &[String]) -> Result<Self> {
        let locate = |place: &String| {
            let (module, symbol, offset) = split_place(place)?;
            Some((
                inspector.symbols.named(module, symbol)?.address + offset,
                place.clone(),
            ))
        };
        let places = BTreeMap::from_iter(places.iter().filter_map(locate));
        let coverage =
            Coverage::watch(places.keys().copied()).or_cannot_run("cannot watch error exits")?;
        Ok(Self { coverage, places })
    }

    /// Those that have run for the first time since the last call.
    pub(crate) fn take(&mut self) -> Vec<String> {
        let ran = self.coverage.take().into_iter();
        ran.filter_map(|address| self.places.remove(&address))
            .collect()
    }
}

/// A count that leaks shrinks a limit, and may do nothing else until the limit is gone.
pub(crate) struct PrivateCounters {
    counters: Counters,
    /// The counters that even a healthy workload changes for good, such as serial numbers.
    pub drifting: Vec<String>,
}

impl PrivateCounters {
    /// Absent without the modules' BTF, and for a device that others may be using.
    pub(crate) fn open(inspector: &Inspector, device: &Device) -> Result<Option<Self>> {
        let structure = device
            .provider
            .traits()
            .device_structure
            .filter(|_| device.is_ours);
        let kernel = &inspector.kernel;
        let Some((structure, driver)) = structure.zip(kernel.module(device.driver()).ok()) else {
            return Ok(None);
        };
        let core = kernel.module("ib_core").ok();
        let counters = match Counters::open(core.as_ref().unwrap_or(kernel), &driver, structure) {
            Err(rdmalab_bpf::Error::NoBtf(_)) => return Ok(None),
            opened => opened.or_cannot_run("cannot read the driver's counters")?,
        };
        Ok(Some(Self {
            counters,
            drifting: Vec::new(),
        }))
    }

    pub(crate) fn read(&mut self, device: &str) -> Result<Counts> {
        let read_guid = || drop(fs::read(format!("{SYSFS}/{device}/node_guid")));
        let all = self
            .counters
            .read(read_guid)
            .or_cannot_run(device)?
            .into_iter();
        let named = all.map(|(name, count)| (format!("the counter {name}"), count));
        Ok(named
            .filter(|(name, _)| !self.drifting.contains(name))
            .collect())
    }
}
