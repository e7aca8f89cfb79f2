//! Finds what a trial has left behind.

use std::{thread, time::Duration};

use rdmalab_devices::ModelOrder;
use rdmalab_protocol::{Result, sweep::Unfreed};

use super::execution::Execution;
use crate::{
    faults::memory::Memory,
    model::model,
    probes::baseline::{self, Counts},
};

/// The time allowed for the work that a closed device leaves to the background.
const TEARDOWN: Duration = Duration::from_millis(200);

impl Execution<'_> {
    pub(super) fn compare(
        &mut self,
        before: Option<Counts>,
        count: impl Fn() -> Result<Counts>,
    ) -> Result<()> {
        if let Some(before) = before {
            let kept = baseline::once_settled(|| Ok(baseline::differences(&before, count()?)))?;
            self.found().kept.extend(kept);
        }
        Ok(())
    }

    /// A warm-up shows which of the driver's counters move even when nothing fails.
    pub(super) fn compare_counters(
        &mut self,
        before: Option<Counts>,
        device: &str,
        is_warm_up: bool,
    ) -> Result<()> {
        let Some((counters, before)) = self.watch().counters.as_mut().zip(before) else {
            return Ok(());
        };
        let mut moved = || Ok(baseline::differences(&before, counters.read(device)?));
        if is_warm_up {
            thread::sleep(TEARDOWN);
            let drifting = moved()?.into_iter().map(|(name, _)| name);
            counters.drifting.extend(drifting);
        } else {
            let kept = baseline::once_settled(moved)?;
            self.found().kept.extend(kept);
        }
        Ok(())
    }

    /// With the device removed, not even the driver's caches should be left.
    pub(super) fn find_firmware_objects(&mut self, is_warm_up: bool) -> Result<()> {
        let Some(model) = model() else { return Ok(()) };
        let left = model.ask(ModelOrder::Audit { mark: true })?;
        let spare = (left.cached_keys > 0).then(|| ("spare memory key".into(), left.cached_keys));
        let named = |(kind, count)| (format!("firmware objects of kind {kind}"), count as i64);
        let objects = left
            .objects
            .into_iter()
            .chain(spare)
            .filter(|_| !is_warm_up && !left.was_reset);
        self.found().kept.extend(objects.map(named));
        self.found().unknown_commands = left.unknown.into_keys().collect();
        Ok(())
    }
}

/// The memory that the RDMA modules took during the trial, and never freed.
pub(super) fn unfreed(memory: &Memory) -> Result<Vec<Unfreed>> {
    let mut unfreed = baseline::once_settled(|| {
        let live = memory.allocations.live().into_iter();
        let live = live.map(|allocation| Unfreed {
            time_ns: allocation.time_ns,
            bytes: allocation.bytes,
            stack: memory.print(&allocation),
        });
        Ok(Vec::from_iter(live.filter(|one| !one.is_cache())))
    })?;
    let marks = Vec::from_iter(memory.modules.iter().map(|module| format!("[{module}]")));
    for stack in baseline::unreferenced_memory() {
        if marks.iter().any(|mark| stack.concat().contains(mark)) {
            unfreed.push(Unfreed {
                time_ns: 0,
                bytes: 0,
                stack,
            });
        }
    }
    Ok(unfreed)
}
