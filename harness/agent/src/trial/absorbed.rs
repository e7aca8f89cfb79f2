//! Compares a verb that succeeded in spite of its fault with the same verb once the fault is gone.

use rdmalab_bpf::allocation::Allocation;
use rdmalab_protocol::{
    FaultKind,
    sweep::EarlyEnd,
    workload::{Call, Event, Quirk},
};
use rdmatrace_model::symbol::plain_name;

use super::execution::Execution;
use crate::probes::early_end::{self, Frames};

/// The call that met the fault.
pub(super) struct Absorbed {
    call: Call,
    /// How many later calls of the pass have its verb. A pass that finds its device open starts with fewer calls.
    later: usize,
    steps: Vec<Allocation>,
    /// The index of the step that failed, or that sent the command.
    hit: usize,
}

fn steps_of(call: &Call, mut listed: Vec<Allocation>) -> Vec<Allocation> {
    listed.retain(|request| call.spans(request.time_ns));
    listed
}

impl Execution<'_> {
    /// Whether the trial fails one step of a verb that one thread makes and records.
    pub(super) fn can_be_absorbed(&self) -> bool {
        let is_one_step = |kind| {
            matches!(
                kind,
                FaultKind::Allocation | FaultKind::Copy | FaultKind::Firmware
            )
        };
        let is_unsuited = [Quirk::InKernel, Quirk::Unrecorded, Quirk::Abandons]
            .iter()
            .any(|&quirk| self.trial.workload.has(quirk));
        matches!(&self.trial.faults[..], [fault] if is_one_step(fault.kind())) && !is_unsuited
    }

    /// Due after the pass under the fault. Absent if any of its calls failed.
    pub(super) fn absorbed(&mut self) -> Option<Absorbed> {
        let (listed, calls, fired_ns) = (
            self.memory().listed(),
            &self.relay.calls,
            self.relay.first_firing_ns?,
        );
        let index = calls
            .iter()
            .position(|call| call.spans(fired_ns))
            .filter(|_| !calls.iter().any(Call::failed))?;
        let (call, steps) = (calls[index].clone(), steps_of(&calls[index], listed));
        Some(Absorbed {
            later: calls[index + 1..]
                .iter()
                .filter(|other| other.verb == call.verb)
                .count(),
            hit: steps.iter().rposition(|step| step.time_ns <= fired_ns)?,
            call,
            steps,
        })
    }

    /// Due after the same pass without the fault, which gave these events.
    pub(super) fn find_early_end(
        &mut self,
        absorbed: &Absorbed,
        events: &[Event],
    ) -> Option<EarlyEnd> {
        let listed = self.memory().listed();
        let (memory, code) = (
            self.faults.memory.as_ref()?,
            self.watch.as_ref()?.code.as_ref()?,
        );
        let mut alike = events.iter().filter_map(|event| match event {
            Event::Call(call) if call.verb == absorbed.call.verb => Some(call),
            _ => None,
        });
        let healthy = steps_of(alike.nth_back(absorbed.later)?, listed);
        let frames = |step: &Allocation| -> Frames {
            memory
                .request(step)
                .0
                .into_iter()
                .map(|(symbol, offset)| (&*symbol.name, offset))
                .collect()
        };
        let [faulted, healthy] =
            [&absorbed.steps, &healthy].map(|steps| Vec::from_iter(steps.iter().map(frames)));
        let can_fail = |symbol: &str| {
            let name = plain_name(symbol);
            let is_handler = name.contains("_handler_")
                || code
                    .operations
                    .values()
                    .flatten()
                    .any(|function| function == name);
            memory.is_in_driver(name) && (is_handler || code.tested_as(name).is_some())
        };
        let (function, step) = early_end::find(&faulted, absorbed.hit, &healthy, can_fail)?;
        Some(EarlyEnd {
            verb: absorbed.call.verb.to_string(),
            function: plain_name(function).into(),
            omitted: step
                .iter()
                .map(|(symbol, offset)| format!("{symbol}+{offset:#x}"))
                .collect(),
        })
    }
}
