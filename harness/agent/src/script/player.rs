//! Makes one step of a script, from any thread.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddrV4},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use rdmalab_protocol::{
    Context, Result,
    sweep::{Effect, OTHER_IPV4, Object, ScriptCall as Call, ScriptStep, Slot},
    workload::Port,
};
use rdmalab_verbs::{
    Access, DeviceLimits, Path, Transition, Transport,
    shared::{self, Change, Destroy, Transfer},
    ucma::{Channel, IdOption},
};

use crate::workloads::{lifecycle::GROUP, netlink, session::Session};

/// An id's port is this and its own number.
const FIRST_PORT: u16 = 7471;
const IP_GROUP: Ipv4Addr = Ipv4Addr::new(239, 1, 1, 4);
/// The kernel gives out the lowest handle that is free, and a script has far fewer objects.
const HANDLES: u32 = 48;
/// Work items and packets end within the short pause, and retries within the long one.
const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(80)];

#[derive(Clone, Copy)]
enum Live {
    Pd(shared::Pd),
    Cq(shared::Cq),
    Srq(shared::Srq),
    Mr(shared::Mr),
    Mw(shared::Mw),
    Ah(shared::Ah),
    Qp(shared::Qp),
    Id(Id),
}

#[derive(Clone, Copy)]
struct Id {
    number: u32,
    /// An index into the player's channels.
    channel: usize,
    membership: Option<u32>,
}

impl Live {
    fn handle(self) -> u32 {
        match self {
            Self::Pd(it) => it.handle(),
            Self::Cq(it) => it.handle(),
            Self::Srq(it) => it.handle(),
            Self::Mr(it) => it.handle(),
            Self::Mw(it) => it.handle(),
            Self::Ah(it) => it.handle(),
            Self::Qp(it) => it.handle(),
            Self::Id(id) => id.number,
        }
    }

    fn new_id(number: u32, channel: usize) -> Self {
        Self::Id(Id {
            number,
            channel,
            membership: None,
        })
    }
}

/// A script's objects. They last until the process ends.
pub(super) struct Player {
    device: shared::Device,
    device_index: u32,
    channels: [Channel; 2],
    port: Port,
    path: Path,
    mtu_bytes: usize,
    limits: DeviceLimits,
    access: Access,
    /// It is never locked during a call.
    objects: Mutex<BTreeMap<Slot, Live>>,
}

impl Player {
    pub(super) fn open(port: &Port) -> Result<Self> {
        let what = "cannot open the device for a script";
        let session = Session::open(port, 0).or_cannot_run(what)?;
        let channel = || Channel::open().or_cannot_run(what);
        Ok(Self {
            device: shared::Device::of(&session.context).or_cannot_run(what)?,
            device_index: rdmatrace_nldev::device_index(&port.device).or_cannot_run(what)?,
            channels: [channel()?, channel()?],
            port: port.clone(),
            path: session.loopback(),
            mtu_bytes: session.info.mtu_bytes,
            limits: session.limits,
            access: session.full_access(),
            objects: Mutex::default(),
        })
    }

    fn objects(&self) -> MutexGuard<'_, BTreeMap<Slot, Live>> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes each step whose objects exist. The other side of a race may be creating an object whose
    /// handle is not known yet, so an intruder's destroy guesses it, as a hostile program would.
    pub(super) fn play(&self, steps: &[ScriptStep], is_intruder: bool) {
        for step in steps {
            let objects = self.objects().clone();
            let live = step
                .needs()
                .iter()
                .map(|slot| objects.get(slot).copied())
                .collect::<Option<Vec<_>>>();
            match (step.call.effect(), live) {
                (Effect::Creates, Some(live)) if !objects.contains_key(&step.slots[0]) => {
                    let made = self.create(step, &live).map(|made| (step.slots[0], made));
                    self.objects().extend(made);
                }
                (Effect::Uses, Some(live)) => self.use_objects(step, &live),
                (Effect::Destroys, Some(live))
                    if self.destroy(step.slots[0].0, live[0].handle()) =>
                {
                    self.objects().remove(&step.slots[0]);
                }
                (Effect::Destroys, None) if is_intruder => {
                    let kind = step.slots[0].0;
                    let is_known = |handle: &u32| {
                        objects
                            .iter()
                            .any(|(slot, it)| slot.0 == kind && it.handle() == *handle)
                    };
                    let _ = (0..HANDLES)
                        .filter(|handle| !is_known(handle))
                        .any(|handle| self.destroy(kind, handle));
                }
                _ => {}
            }
        }
    }

    fn destroy(&self, kind: Object, handle: u32) -> bool {
        let command = match kind {
            Object::Id => {
                return self
                    .channels
                    .iter()
                    .any(|channel| channel.destroy_id(handle));
            }
            Object::Pd => Destroy::Pd,
            Object::Cq => Destroy::Cq,
            Object::Srq => Destroy::Srq,
            Object::Mr => Destroy::Mr,
            Object::Mw => Destroy::Mw,
            Object::Ah => Destroy::Ah,
            Object::Qp => Destroy::Qp,
        };
        self.device.destroy(command, handle)
    }

    fn create(&self, step: &ScriptStep, parents: &[Live]) -> Option<Live> {
        let word = step.variant();
        let transport = match word {
            "uc" => Transport::Uc,
            "ud" => Transport::Ud,
            _ => Transport::Rc,
        };
        Some(match (step.call, parents) {
            (Call::AllocPd, []) => Live::Pd(self.device.alloc_pd()?),
            (Call::CreateCq, []) => Live::Cq(self.device.create_cq(entries(word)?)?),
            (Call::CreateSrq, &[Live::Pd(pd)]) => Live::Srq(pd.create_srq(entries(word)?)?),
            (Call::RegMr, &[Live::Pd(pd)]) if word == "local" => {
                Live::Mr(pd.register(Access::LOCAL_WRITE)?)
            }
            (Call::RegMr, &[Live::Pd(pd)]) if self.limits.has_memory_windows => {
                Live::Mr(pd.register(self.access.and(Access::MW_BIND))?)
            }
            (Call::RegMr, &[Live::Pd(pd)]) => Live::Mr(pd.register(self.access)?),
            (Call::AllocMw, &[Live::Pd(pd)]) => Live::Mw(pd.alloc_mw()?),
            (Call::CreateAh, &[Live::Pd(pd)]) => Live::Ah(pd.create_ah(&self.path)?),
            (Call::CreateQp, &[Live::Pd(pd), Live::Cq(cq)]) => {
                Live::Qp(pd.create_qp(transport, cq, None)?)
            }
            (Call::CreateSrqQp, &[Live::Pd(pd), Live::Cq(cq), Live::Srq(srq)]) => {
                Live::Qp(pd.create_qp(transport, cq, Some(srq))?)
            }
            (Call::CreateId, []) => Live::new_id(self.channels[0].create_id(word == "udp")?, 0),
            (Call::GetRequest, []) => {
                (0..2).find_map(|at| Some(Live::new_id(self.channels[at].next_request()?, at)))?
            }
            _ => unreachable!("`{step}` creates nothing from these objects"),
        })
    }

    fn use_objects(&self, step: &ScriptStep, objects: &[Live]) {
        let word = step.variant();
        match (step.call, objects) {
            (_, &[Live::Id(id), ..]) => self.use_id(step, id, objects),
            (_, &[Live::Qp(qp), ..]) => self.use_qp(step, qp, &objects[1..]),
            (Call::ResizeCq, &[Live::Cq(cq)]) => cq.resize(entries(word).unwrap_or(1)),
            (Call::PollCq, &[Live::Cq(cq)]) => cq.poll(),
            (Call::NotifyCq, &[Live::Cq(cq)]) => cq.request_event(),
            (Call::ModifySrq, &[Live::Srq(srq)]) => srq.modify(entries(word)),
            (Call::QuerySrq, &[Live::Srq(srq)]) => srq.query(),
            (Call::PostSrqRecv, &[Live::Srq(srq), Live::Mr(mr)]) => srq.post_recv(mr),
            (Call::BindMw, &[Live::Mw(mw), Live::Qp(qp), Live::Mr(mr)]) => qp.bind(mw, mr),
            (Call::ReregMr, &[Live::Mr(mr), Live::Pd(pd)]) => {
                let change = match word {
                    "pd" => Change::Pd,
                    "access" => Change::Access,
                    _ => Change::Memory,
                };
                self.device.register_again(mr, pd, change);
            }
            // A request that is taken here gets no answer.
            (Call::GetEvents, []) => self
                .channels
                .iter()
                .for_each(|channel| _ = channel.next_request()),
            (Call::Dump, []) => netlink::dump(self.device_index),
            (Call::Pause, []) => thread::sleep(PAUSES[usize::from(word == "long")]),
            _ => unreachable!("`{step}` does not take these objects"),
        }
    }

    fn use_qp(&self, step: &ScriptStep, qp: shared::Qp, others: &[Live]) {
        let word = step.variant();
        let reads_in_flight = match word {
            "no_reads" => 0,
            "one_read" => 1,
            _ => self.limits.reads_in_flight,
        };
        match (step.call, others) {
            (Call::ModifyQp, []) => qp.modify(match word {
                "reset" => Transition::Reset,
                "init" => Transition::Init {
                    port: self.port.number,
                    access: self.access,
                },
                "resume" => Transition::Resume,
                "sqd" => Transition::Drain,
                _ => Transition::Error,
            }),
            (Call::ReadyToReceive, &[Live::Qp(peer)]) => qp.modify(Transition::ReadyToReceive {
                path: self.path,
                peer_qp: peer.number(),
                mtu_bytes: self.mtu_bytes,
                reads_in_flight,
            }),
            (Call::ReadyToSend, []) => qp.modify(Transition::ReadyToSend { reads_in_flight }),
            (Call::Retune, []) => qp.modify(Transition::Retune { reads_in_flight }),
            (Call::QueryQp, []) => qp.query(),
            (Call::AttachMcast | Call::DetachMcast, []) => {
                qp.set_member(GROUP, step.call == Call::AttachMcast)
            }
            (Call::PostRecv, &[Live::Mr(mr)]) => qp.post_recv(mr),
            (Call::PostSend, &[Live::Mr(local), Live::Mr(remote)]) => {
                let transfer = match word {
                    "send" => Transfer::Send,
                    "write" => Transfer::Write,
                    "read" => Transfer::Read,
                    _ => Transfer::Atomic,
                };
                qp.post_send(transfer, local, remote);
            }
            (Call::PostDatagram, &[Live::Mr(mr), Live::Ah(ah), Live::Qp(peer)]) => {
                qp.post_datagram(mr, ah, peer)
            }
            _ => unreachable!("`{step}` does not take these objects"),
        }
    }

    fn use_id(&self, step: &ScriptStep, id: Id, objects: &[Live]) {
        let (word, channel, number) = (step.variant(), &self.channels[id.channel], id.number);
        let address = |slot: Slot| {
            let host = match word {
                "any" => Ipv4Addr::UNSPECIFIED,
                "loopback" => Ipv4Addr::LOCALHOST,
                "silent" => self.port.silent_ipv4,
                "no_device" => OTHER_IPV4,
                _ => self.port.ipv4,
            };
            SocketAddrV4::new(host, FIRST_PORT + u16::from(slot.1))
        };
        let update = |changed| {
            _ = self
                .objects()
                .entry(step.slots[0])
                .and_modify(|it| *it = Live::Id(changed))
        };
        match (step.call, &objects[1..]) {
            (Call::SetOption, []) => channel.set_option(
                number,
                match word {
                    "tos" => IdOption::Tos,
                    "reuseaddr" => IdOption::ReuseAddress,
                    "afonly" => IdOption::AfOnly,
                    _ => IdOption::AckTimeout,
                },
            ),
            (Call::Bind, []) => channel.bind(number, address(step.slots[0])),
            (Call::Listen, []) => channel.listen(number),
            (Call::ResolveAddr, []) => {
                let from = (word == "from_own").then_some(SocketAddrV4::new(self.port.ipv4, 0));
                channel.resolve_address(number, from, address(step.slots[1]));
            }
            (Call::ResolveRoute, []) => channel.resolve_route(number),
            // An iWARP id cannot be destroyed while its request has no answer, which would look like a hang.
            (Call::Connect, _) if self.limits.is_iwarp => {}
            (Call::Connect, &[Live::Qp(qp)]) => channel.connect(number, qp.number()),
            (Call::Accept, &[Live::Qp(qp)]) => channel.accept(number, qp.number()),
            (Call::Reject, []) => channel.reject(number),
            (Call::Disconnect, []) => channel.disconnect(number),
            (Call::QueryRoute, []) => channel.query_route(number),
            (Call::Join, []) => {
                let joined =
                    channel.join(number, SocketAddrV4::new(IP_GROUP, 0), word == "send_only");
                update(Id {
                    membership: joined.or(id.membership),
                    ..id
                });
            }
            (Call::Leave, []) => id
                .membership
                .into_iter()
                .for_each(|joined| channel.leave(joined)),
            (Call::Migrate, []) => {
                if self.channels[1 - id.channel].take_over(number, channel) {
                    update(Id {
                        channel: 1 - id.channel,
                        ..id
                    });
                }
            }
            _ => unreachable!("`{step}` does not take these objects"),
        }
    }
}

/// The entries of a queue of this size, if the word is a size.
fn entries(word: &str) -> Option<u32> {
    match word {
        "tiny" => Some(1),
        "small" => Some(16),
        "large" => Some(600),
        _ => None,
    }
}
