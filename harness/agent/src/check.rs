//! The job that checks faults against the running kernel.

use rdmalab_protocol::{Fault, Result};
use serde::{Deserialize, Serialize};

use crate::{
    agent::Agent,
    inject::{Code, Inspector, Refusal},
    job::Job,
};
/// Says which faults this kernel refuses.
#[derive(Serialize, Deserialize)]
pub struct Check {
    pub faults: Vec<Fault>,
    pub code: Code,
}

impl Job for Check {
    const NAME: &'static str = "accuracy.check";
    type Event = (Fault, Refusal);

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Self::Event) + Sync)) -> Result<()> {
        let inspector = Inspector::of(agent)?;
        for fault in self.faults {
            if let Err(refusal) = inspector.check(&fault, &self.code) {
                emit((fault, refusal));
            }
        }
        Ok(())
    }
}
