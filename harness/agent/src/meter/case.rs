//! Makes the step of any case.

use std::rc::Rc;

use rdmalab_protocol::{overhead::Case, workload::Operation};

use super::{control, data, step::Step};
use crate::workloads::{
    polling::Polling,
    session::{Outcome, Session},
};

/// The messages on each QP when a bandwidth case runs as a trial's workload.
const MESSAGES_IN_A_TRIAL: u32 = 8;

/// Makes the objects that the case keeps. `iterations` is the length of a bandwidth run.
pub(crate) fn prepare(
    session: &Rc<Session>,
    case: &Case,
    iterations: u32,
    polling: Polling,
) -> Outcome<Step> {
    match case.operation {
        Operation::Control(which) => control::prepare(session, which, case.size.0),
        Operation::Latency(verb) => data::latency(session, case, verb, polling),
        Operation::Bandwidth(verb) => data::bandwidth(session, case, verb, iterations, polling),
    }
}

/// Takes one step of the case, as a pass of a trial's workload.
pub(crate) fn once(session: &Rc<Session>, case: Case) -> Outcome {
    prepare(session, &case, MESSAGES_IN_A_TRIAL, Polling::default())?()
}
