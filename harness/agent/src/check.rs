//! The job that checks faults against the running kernel.

use rdmalab_protocol::{Fault, NEEDS_MODEL, Result};
use serde::{Deserialize, Serialize};

use crate::{
    agent::Agent,
    inject::{Code, Inspector, Refusal},
    job::Job,
    model::process::model,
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
        let (commands, functions): (Vec<_>, Vec<_>) =
            self.faults.into_iter().partition(Fault::is_firmware);
        for fault in commands.into_iter().filter(|_| model().is_none()) {
            emit((
                fault,
                Refusal {
                    absent: false,
                    why: NEEDS_MODEL.into(),
                },
            ));
        }
        for fault in functions {
            let inspector = Inspector::of(agent)?;
            if let Err(refusal) = inspector.check(&fault, &self.code) {
                emit((fault, refusal));
            }
        }
        Ok(())
    }
}
