//! The job that asks the device what it can do.

use rdmalab_protocol::{Capability, Context, Result};
use serde::{Deserialize, Serialize};

use crate::{agent::Agent, job::Job, model::process::model, workload::session::Session};

/// Gives each capability that the device has.
#[derive(Serialize, Deserialize)]
pub struct Capabilities;

impl Job for Capabilities {
    const NAME: &'static str = "accuracy.capabilities";
    type Event = Capability;

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Capability) + Sync)) -> Result<()> {
        let device = agent.device();
        let Session { limits, info, .. } = Session::open(&device.into(), 0)
            .or_cannot_run(format_args!("query {}", device.name))?;
        let all = [
            (Capability::Addressing, !limits.is_iwarp),
            (Capability::Roce, info.is_ethernet && !limits.is_iwarp),
            (Capability::MemoryWindows, limits.has_memory_windows),
            (Capability::Software, device.provider.is_software()),
            (Capability::FirmwareModel, model().is_some()),
        ];
        all.into_iter()
            .filter(|row| row.1)
            .for_each(|row| emit(row.0));
        Ok(())
    }
}
