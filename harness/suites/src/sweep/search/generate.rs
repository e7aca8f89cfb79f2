//! Writes scripts: it picks a call, and first makes the objects and states that the call needs.

use fastrand::Rng;
use itertools::iproduct;
use rdmalab_protocol::sweep::{
    Effect, Object, SLOTS, Script, ScriptCall as Call, ScriptStep, Slot,
};

use super::model::{Model, State};

/// A sequence grows by about so many steps. Its audit costs more than they do.
const GROWTH: usize = 40;
/// One that has grown from others is first cut to at most so many.
const LONGEST_START: usize = 80;

struct Builder<'a> {
    random: &'a mut Rng,
    model: Model,
    steps: Vec<ScriptStep>,
}

/// A sequence that starts as `start` does, up to a random point.
pub fn sequence(random: &mut Rng, start: &[ScriptStep]) -> Script {
    let kept = &start[..random.usize(..=start.len().min(LONGEST_START))];
    let mut builder = Builder::new(random);
    kept.iter().for_each(|step| builder.push(step.clone()));
    // Bugs need several calls on one object, so each sequence dwells on one kind.
    let focus = builder.pick(Call::ALL).objects().first();
    let focused = Vec::from_iter(
        Call::ALL
            .iter()
            .copied()
            .filter(|call| call.objects().first() == focus),
    );
    while builder.steps.len() < kept.len() + GROWTH {
        let calls = if builder.chance(0.6) && focus.is_some() {
            &focused
        } else {
            Call::ALL
        };
        let call = builder.pick(calls);
        let step = builder.any_step(call);
        builder.prepare(&step);
        builder.push(step);
    }
    Script {
        calls: builder.steps,
        ..Script::default()
    }
}

/// Every pair of a held call and another that can touch the same object, with that object's kind.
/// Those that most often go wrong come first, and `random` orders the rest.
pub fn pairs(random: &mut Rng) -> Vec<(Call, Call, Object)> {
    let mut pairs = Vec::new();
    for (&held, &other) in iproduct!(Call::ALL, Call::ALL) {
        // A dump, and a pause in which timers and work items run, touch any object.
        let shared = match (held, other) {
            (_, Call::Pause) => None,
            (Call::Dump | Call::Pause, _) => other.objects().first(),
            (_, Call::Dump) => held.objects().first(),
            _ => other
                .objects()
                .first()
                .filter(|object| held.objects().contains(object)),
        };
        let is_possible = match (held.effect(), other.effect()) {
            (_, Effect::Creates) => held == Call::Dump,
            // Nothing but a guess at its handle reaches an object that is still being created.
            (Effect::Creates, Effect::Uses) => {
                other == Call::Dump || shared != held.objects().first()
            }
            _ => true,
        };
        pairs.extend(
            shared
                .filter(|_| is_possible)
                .map(|&object| (held, other, object)),
        );
    }
    random.shuffle(&mut pairs);
    pairs.sort_by_key(|&(held, other, object)| match other.effect() {
        Effect::Destroys if held.objects().first().is_none_or(|&own| own == object) => 0,
        _ if held == other || other == Call::PostSend => 0,
        Effect::Destroys => 1,
        _ if held == Call::Dump || other == Call::Dump => 1,
        _ => 2,
    });
    pairs
}

/// A race of two calls on one object of this kind, after whatever both need.
pub fn race(random: &mut Rng, (held, other, object): (Call, Call, Object)) -> Script {
    let mut builder = Builder::new(random);
    let (held, mut other) = (builder.any_step(held), builder.any_step(other));
    let shared = held.slots.iter().find(|slot| slot.0 == object).copied();
    if let Some((own, shared)) = other.slots.first_mut().zip(shared) {
        *own = shared;
    }
    let target = other.slots.first().or(held.slots.first()).copied();
    let is_being_created = held.creates().is_some() && held.creates() == target;
    if !is_being_created {
        builder.prepare(&other);
    }
    // Timers, work items and packets need something to be in flight.
    let is_busy = held.call == Call::Pause || builder.chance(0.3);
    let stirring = target
        .filter(|_| is_busy && !is_being_created)
        .and_then(|slot| builder.stir(slot));
    builder.prepare(&held);
    // What the other call lets go of can be freed while the held side still uses it.
    let released = target.and_then(|slot| builder.model.get(slot)?.parents.first().copied());
    let freeing = released
        .filter(|_| builder.chance(0.7))
        .map(|parent| ScriptStep::new(destructor(parent.0), [parent.1], ""));
    let against = [other].into_iter().chain(freeing).collect();
    let mut script = Script {
        calls: builder.steps,
        held: Vec::from_iter(stirring),
        against,
    };
    let pauses = held.call != Call::Pause;
    script.held.push(held);
    script
        .held
        .extend(pauses.then(|| ScriptStep::new(Call::Pause, [], "short")));
    script
}

impl<'a> Builder<'a> {
    fn new(random: &'a mut Rng) -> Self {
        Self {
            random,
            model: Model::default(),
            steps: Vec::new(),
        }
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.random.f64() < probability
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn push(&mut self, step: ScriptStep) {
        self.model.apply(&step);
        self.steps.push(step);
    }

    /// Objects in different PDs cannot work together, so most are in the first.
    fn any_step(&mut self, call: Call) -> ScriptStep {
        let index = |object: &Object| match object {
            Object::Pd if call != Call::ReregMr && self.chance(0.85) => 0,
            _ => self.pick(&[0, 0, 0, 1, 1, 2]),
        };
        let indices = Vec::from_iter(call.objects().iter().map(index));
        let variant = self.pick(&Vec::from_iter(call.variants()));
        ScriptStep::new(call, indices, variant)
    }

    /// A step on these objects and any others, with this variant or else any.
    fn step_on(&mut self, call: Call, slots: &[Slot], variant: Option<&str>) -> ScriptStep {
        let any = self.any_step(call);
        let indices = slots
            .iter()
            .chain(&any.slots[slots.len()..])
            .map(|slot| slot.1);
        ScriptStep::new(call, indices, variant.unwrap_or(any.variant()))
    }

    /// Adds such a step, after whatever it needs.
    fn add(&mut self, call: Call, slots: &[Slot], variant: Option<&str>) {
        let step = self.step_on(call, slots, variant);
        self.make_objects(&step);
        self.push(step);
    }

    fn pause(&mut self) {
        self.add(Call::Pause, &[], Some("short"));
    }

    fn make_objects(&mut self, step: &ScriptStep) {
        step.creates().into_iter().for_each(|slot| self.clear(slot));
        for &slot in step.needs() {
            if self.model.get(slot).is_none() {
                self.create(slot, None);
            }
        }
    }

    /// Makes a new object in the slot.
    fn create(&mut self, slot: Slot, variant: Option<&str>) {
        let creates = |call: &Call| {
            call.effect() == Effect::Creates
                && call.objects()[0] == slot.0
                && *call != Call::GetRequest
        };
        let calls = Vec::from_iter(Call::ALL.iter().copied().filter(creates));
        let call = if self.chance(0.75) {
            calls[0]
        } else {
            self.pick(&calls)
        };
        // The first variant is the one that allows most.
        let usual = call.variants().next().filter(|_| self.chance(0.6));
        self.add(call, &[slot], variant.or(usual));
    }

    /// Destroys the slot's object, after those that depend on it.
    fn clear(&mut self, slot: Slot) {
        if self.model.get(slot).is_some() {
            self.model
                .children(slot)
                .into_iter()
                .for_each(|child| self.clear(child));
            self.add(destructor(slot.0), &[slot], None);
        }
    }

    /// Makes the step's objects and, most times, the state in which it succeeds. The other times
    /// try it in whatever state they are in.
    fn prepare(&mut self, step: &ScriptStep) {
        if self.chance(0.85) {
            self.make_state(step);
        }
        self.make_objects(step);
    }

    fn make_state(&mut self, step: &ScriptStep) {
        let Some(&slot) = step.slots.first() else {
            return;
        };
        match (step.call, step.variant()) {
            (Call::ModifyQp, "init") => self.drive_qp(slot, State::New, slot),
            (Call::ModifyQp, "sqd") => self.drive_qp(slot, State::ReadyToSend, slot),
            (Call::ModifyQp, "resume") | (Call::Retune, _) => {
                self.drive_qp(slot, State::Drained, slot)
            }
            (Call::ReadyToReceive, _) => self.drive_qp(slot, State::Init, slot),
            (Call::ReadyToSend, _) => self.drive_qp(slot, State::ReadyToReceive, slot),
            (Call::PostRecv, _) if self.model.state(slot) <= Some(State::New) => {
                self.drive_qp(slot, State::Init, slot)
            }
            (Call::PostSend, _) => self.connect(slot, "rc", None),
            (Call::BindMw, _) => self.connect(step.slots[1], "rc", None),
            (Call::PostDatagram, _) => self.connect(slot, "ud", Some(step.slots[3])),
            (Call::AttachMcast, _) => self.require(slot, "ud"),
            (Call::DetachMcast, _) => {
                self.require(slot, "ud");
                self.add(Call::AttachMcast, &[slot], None);
            }
            (Call::PollCq | Call::ResizeCq, _) if self.chance(0.5) => self.fill(slot),
            (Call::Bind | Call::ResolveAddr | Call::SetOption, _) => {
                self.drive_id(slot, State::New)
            }
            (Call::Listen, _) => self.drive_id(slot, State::Bound),
            (Call::ResolveRoute | Call::QueryRoute, _) => self.drive_id(slot, State::Resolved),
            (Call::Connect, _) => self.drive_id(slot, State::Routed),
            (Call::GetRequest, _) => self.send_request(slot),
            (Call::Accept | Call::Reject, _) => self.drive_id(slot, State::Requested),
            (Call::Disconnect, _) => self.drive_id(slot, State::Connected),
            (Call::Join | Call::Leave, _) => {
                self.require(slot, "udp");
                self.add(Call::Bind, &[slot], Some("own"));
                if step.call == Call::Leave {
                    self.add(Call::Join, &[slot], None);
                }
            }
            (Call::DestroyId | Call::Migrate, _) if self.model.get(slot).is_none() => {
                let state = self.pick(&[
                    State::Listening,
                    State::Resolved,
                    State::Requested,
                    State::Connected,
                ]);
                self.drive_id(slot, state);
            }
            _ => {}
        }
    }

    /// Has the slot hold an object of this variant.
    fn require(&mut self, slot: Slot, variant: &str) {
        if self
            .model
            .get(slot)
            .is_none_or(|live| live.variant != variant)
        {
            self.create(slot, Some(variant));
        }
    }

    /// A QP that is beyond the state is reset, and brought up again.
    fn drive_qp(&mut self, qp: Slot, wanted: State, peer: Slot) {
        match self.model.state(qp) {
            None => self.create(qp, None),
            Some(state) if state > wanted => self.add(Call::ModifyQp, &[qp], Some("reset")),
            Some(_) => {}
        }
        for (state, call, variant) in [
            (State::Init, Call::ModifyQp, Some("init")),
            (State::ReadyToReceive, Call::ReadyToReceive, None),
            (State::ReadyToSend, Call::ReadyToSend, None),
            (State::Drained, Call::ModifyQp, Some("sqd")),
        ] {
            if self.model.state(qp) < Some(state) && state <= wanted {
                self.add(call, &[qp, peer][..call.objects().len()], variant);
            }
        }
    }

    /// Makes a QP ready to send. Its peer is sometimes not ready, so that retries run out.
    fn connect(&mut self, qp: Slot, transport: &str, peer: Option<Slot>) {
        let peer = peer.unwrap_or_else(|| Slot(Object::Qp, self.random.u8(..SLOTS)));
        let is_unreliable = self.model.get(qp).is_some_and(|live| live.variant == "uc");
        let transport = if is_unreliable && transport == "rc" {
            "uc"
        } else {
            transport
        };
        self.require(qp, transport);
        self.require(peer, transport);
        self.drive_qp(qp, State::ReadyToSend, peer);
        if self.chance(0.8) {
            self.drive_qp(peer, State::ReadyToSend, qp);
            self.add(Call::PostRecv, &[peer], None);
        }
    }

    /// Puts a flushed receive into a CQ.
    fn fill(&mut self, cq: Slot) {
        let qp = Slot(Object::Qp, SLOTS - 1);
        self.add(Call::CreateQp, &[qp, Slot(Object::Pd, 0), cq], None);
        self.drive_qp(qp, State::Init, qp);
        self.add(Call::PostRecv, &[qp], None);
        self.add(Call::ModifyQp, &[qp], Some("error"));
        self.pause();
    }

    fn drive_id(&mut self, id: Slot, wanted: State) {
        if self.model.state(id) == Some(wanted) {
            return;
        }
        match wanted {
            State::New => self.create(id, Some("tcp")),
            State::Bound | State::Listening => {
                self.drive_id(id, State::New);
                let host = self.pick(&["own", "any"]);
                self.add(Call::Bind, &[id], Some(host));
                if wanted == State::Listening {
                    self.add(Call::Listen, &[id], None);
                }
            }
            State::Resolved => {
                self.drive_id(id, State::New);
                self.add(Call::ResolveAddr, &[id, after(id)], Some("own"));
                self.pause();
            }
            State::Routed => {
                if self.chance(0.85) {
                    self.drive_id(after(id), State::Listening);
                }
                self.drive_id(id, State::Resolved);
                self.add(Call::ResolveRoute, &[id], None);
                self.pause();
            }
            State::Requested => {
                self.send_request(id);
                self.add(Call::GetRequest, &[id], None);
            }
            _ => {
                self.drive_id(id, State::Requested);
                self.add(Call::Accept, &[id], None);
                self.pause();
            }
        }
    }

    /// Has the other two ids listen and connect, so that a request waits for this slot.
    fn send_request(&mut self, id: Slot) {
        self.drive_id(after(id), State::Routed);
        self.add(Call::Connect, &[after(id)], None);
        self.pause();
    }

    /// Prepares a step that leaves work on this object to the background, and gives it.
    fn stir(&mut self, slot: Slot) -> Option<ScriptStep> {
        let step = match slot.0 {
            Object::Id => {
                let call = self.pick(&[
                    Call::ResolveAddr,
                    Call::ResolveRoute,
                    Call::Connect,
                    Call::Join,
                ]);
                self.step_on(call, &[slot], None)
            }
            Object::Qp => self.step_on(Call::PostSend, &[slot], None),
            Object::Mr => self.step_on(Call::PostSend, &[Slot(Object::Qp, 0), slot, slot], None),
            Object::Cq | Object::Srq => self.any_step(Call::PostSend),
            Object::Pd | Object::Mw | Object::Ah => return None,
        };
        self.prepare(&step);
        Some(step)
    }
}

fn destructor(object: Object) -> Call {
    let destroys = |call: &&Call| call.effect() == Effect::Destroys && call.objects()[0] == object;
    *Call::ALL.iter().find(destroys).expect("each kind has one")
}

/// The next slot of the same kind. An id connects to the port of the one after it.
fn after(slot: Slot) -> Slot {
    Slot(slot.0, (slot.1 + 1) % SLOTS)
}
