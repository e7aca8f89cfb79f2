//! The job that checks faults against the running kernel.

use rdmalab_protocol::{Fault, NEEDS_MODEL, Refusal, Result, job::CheckFaults};

use crate::{
    agent::{Agent, Emit},
    inject::Inspector,
    model::model,
};

pub(crate) fn check(
    job: CheckFaults,
    agent: &mut Agent,
    emit: Emit<(Fault, Refusal)>,
) -> Result<()> {
    let (commands, functions): (Vec<_>, Vec<_>) =
        job.faults.into_iter().partition(Fault::is_firmware);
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
        if let Err(refusal) = inspector.check(&fault, &job.code) {
            emit((fault, refusal));
        }
    }
    Ok(())
}
