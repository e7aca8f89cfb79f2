//! Compares what the kernel and firmware hold after a trial with what they held before.

use std::{collections::BTreeMap, thread, time::Duration};

use rdmalab_devices::ModelOrder;
use rdmalab_protocol::{Audit, Result};
use rdmatrace_nldev::{device_index, restrack};

use super::{Running, model};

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
            let recovered = Some(self.model.await_recovery(&self.device, self.index));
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
}
