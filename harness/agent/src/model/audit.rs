//! Compares what the kernel and firmware hold after a trial with what they held before.

use std::{collections::BTreeMap, fs, thread, time::Duration};

use rdmalab_devices::ModelOrder;
use rdmalab_protocol::{Audit, Result, Wait};
use rdmatrace_nldev::{device_index, restrack};

use super::{Running, model};
use crate::{
    clock::Deadline,
    system::{SYSFS, run},
};

/// The kernel frees some objects in the background.
const SETTLING_MS: [u64; 3] = [20, 200, 1000];

pub(crate) struct Baseline {
    model: &'static Running,
    device: String,
    index: Option<u32>,
    kernel: BTreeMap<String, u64>,
}

/// Empty while the device is gone.
fn kernel_objects(device: &str) -> BTreeMap<String, u64> {
    let totals = device_index(device).and_then(restrack::totals);
    totals.unwrap_or_default()
}

impl Baseline {
    /// Absent unless the device is the model.
    pub(crate) fn take(device: &str) -> Result<Option<Self>> {
        let Some(model) = model() else {
            return Ok(None);
        };
        model.ask(ModelOrder::Audit { mark: true })?;
        Ok(Some(Self {
            model,
            device: device.into(),
            index: device_index(device).ok(),
            kernel: kernel_objects(device),
        }))
    }

    /// Due once the trial's processes have ended.
    pub(crate) fn audit(self) -> Result<Audit> {
        let ask = || self.model.ask(ModelOrder::Audit { mark: false });
        let mut seen = ask()?;
        if seen.was_reset {
            let recovered = Some(self.await_recovery());
            return Ok(Audit {
                recovered,
                unknown_commands: ask()?.unknown,
                ..Audit::default()
            });
        }
        for pause in SETTLING_MS {
            if !seen.objects.is_empty() {
                thread::sleep(Duration::from_millis(pause));
                seen = ask()?;
            }
        }
        let growth = |(kind, count): (String, u64)| {
            let more = count.saturating_sub(self.kernel.get(&kind).copied().unwrap_or(0));
            (more > 0).then_some((kind, more))
        };
        Ok(Audit {
            firmware_objects: seen.objects,
            kernel_objects: kernel_objects(&self.device)
                .into_iter()
                .filter_map(growth)
                .collect(),
            cached_keys: seen.cached_keys,
            unknown_commands: seen.unknown,
            recovered: None,
        })
    }

    /// Whether a new device takes the dead one's place.
    fn await_recovery(&self) -> bool {
        let state = || fs::read_to_string(format!("{SYSFS}/{}/ports/1/state", self.device));
        let is_back = || {
            device_index(&self.device).is_ok_and(|index| Some(index) != self.index)
                && state().is_ok_and(|state| state.contains("ACTIVE"))
        };
        let deadline = Deadline::of(Wait::Answer);
        while !is_back() && !deadline.passed() {
            // RoCE's port follows its interface, which comes back down and under its first name.
            let _ = run(&format!("ip link set {} up", self.model.driver.interface));
            thread::sleep(Duration::from_millis(100));
        }
        is_back()
    }
}
