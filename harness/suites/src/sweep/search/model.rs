//! What a script's objects and their states are, if the driver does as the specification says.
//!
//! It only steers the choice of calls. Where it is wrong, a call is refused, which is a test too.

use std::collections::BTreeMap;

use rdmalab_protocol::sweep::{Effect, ScriptCall as Call, ScriptStep, Slot};

/// The states of a QP and of an id, each in the order in which it passes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    /// For a QP this is RESET.
    New,
    Init,
    ReadyToReceive,
    ReadyToSend,
    Drained,
    Error,
    Bound,
    Listening,
    Resolved,
    Routed,
    Requested,
    Connected,
}

pub(super) struct Live {
    /// The word that it was created with.
    pub variant: &'static str,
    pub state: State,
    pub parents: Vec<Slot>,
}

#[derive(Default)]
pub(super) struct Model(BTreeMap<Slot, Live>);

impl Model {
    pub(super) fn get(&self, slot: Slot) -> Option<&Live> {
        self.0.get(&slot)
    }

    pub(super) fn state(&self, slot: Slot) -> Option<State> {
        self.get(slot).map(|live| live.state)
    }

    /// The objects that keep this one from being destroyed.
    pub(super) fn children(&self, slot: Slot) -> Vec<Slot> {
        self.0
            .iter()
            .filter(|(_, live)| live.parents.contains(&slot))
            .map(|(&child, _)| child)
            .collect()
    }

    pub(super) fn apply(&mut self, step: &ScriptStep) {
        let Some(&slot) = step
            .slots
            .first()
            .filter(|_| step.needs().iter().all(|slot| self.0.contains_key(slot)))
        else {
            return;
        };
        match step.call.effect() {
            Effect::Creates => {
                let state = if step.call == Call::GetRequest {
                    State::Requested
                } else {
                    State::New
                };
                self.0.entry(slot).or_insert(Live {
                    variant: step.variant(),
                    state,
                    parents: step.needs().into(),
                });
            }
            Effect::Destroys if self.children(slot).is_empty() => drop(self.0.remove(&slot)),
            Effect::Destroys => {}
            Effect::Uses => drop(
                self.0
                    .entry(slot)
                    .and_modify(|live| live.state = next_state(live.state, step)),
            ),
        }
    }
}

fn next_state(state: State, step: &ScriptStep) -> State {
    use State::*;
    match (step.call, step.variant(), state) {
        (Call::ModifyQp, "reset", _) => New,
        (Call::ModifyQp, "error", _) => Error,
        (Call::ModifyQp, "init", New) => Init,
        (Call::ReadyToReceive, _, Init) => ReadyToReceive,
        (Call::ReadyToSend, _, ReadyToReceive) | (Call::ModifyQp, "resume", Drained) => ReadyToSend,
        (Call::ModifyQp, "sqd", ReadyToSend) => Drained,
        (Call::Bind, "own" | "any", New) => Bound,
        (Call::Listen, _, New | Bound) => Listening,
        (Call::ResolveAddr, "own" | "from_own" | "any", New | Bound) => Resolved,
        (Call::ResolveRoute, _, Resolved) => Routed,
        (Call::Connect, _, Routed) | (Call::Accept, _, Requested) => Connected,
        _ => state,
    }
}
