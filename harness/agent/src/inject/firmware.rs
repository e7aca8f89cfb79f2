//! Arms faults in the model, and reads their firings.

use rdmalab_devices::Request;
use rdmalab_protocol::{Context, Error, Fault, Firing, NEEDS_MODEL, Result};

use crate::model::{Running, model};

/// Faults that hit the commands of every process, and the driver's own.
pub(crate) struct Armed {
    model: &'static Running,

    /// How many commands each fault has seen, as of the last firings.
    pub hits: Vec<u64>,
}

impl Armed {
    /// Absent if there are no faults.
    pub(crate) fn new(faults: &[Fault], seed: u64) -> Result<Option<Self>> {
        let Some(first) = faults.first() else {
            return Ok(None);
        };
        let model =
            model().ok_or_else(|| Error::BadInput(format!("{}: {}", first.source, NEEDS_MODEL)))?;
        for fault in faults {
            let command = model
                .device
                .command(&fault.site.function)
                .or_bad_input(&fault.source)?;
            if command.is_cached {
                model.device.empty_caches();
            }
        }
        model.ask(Request::Arm(faults.into(), seed))?;
        Ok(Some(Self {
            model,
            hits: Vec::new(),
        }))
    }

    pub(crate) fn disarm(&self) {
        // A dead model shows in the audit.
        let _ = self.model.ask(Request::Disarm);
    }

    /// The firings since the last call.
    pub(crate) fn firings(&mut self) -> Vec<Firing> {
        let reply = self.model.ask(Request::Firings).unwrap_or_default();
        self.hits = reply.hits;
        reply.firings
    }
}
