//! The calls of a generated sequence or race, as a finding's file has them.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words::did_you_mean;

/// How many objects of each kind a script can name.
pub const SLOTS: u8 = 3;
const MOST_STEPS: usize = 1000;
/// The address of a guest's interface that has no RDMA device.
pub const OTHER_IPV4: std::net::Ipv4Addr = std::net::Ipv4Addr::new(198, 51, 100, 1);

/// A kind of object. `Id` is rdma_cm's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Object {
    Pd,
    Cq,
    Srq,
    Mr,
    Mw,
    Ah,
    Qp,
    Id,
}

/// The name of one object, such as `qp0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub Object, pub u8);

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", format!("{:?}", self.0).to_lowercase(), self.1)
    }
}

/// What a call does to its first object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Creates,
    Uses,
    Destroys,
}

macro_rules! calls {
    ($($call:ident $name:literal $effect:ident [$($object:ident)*] $variants:literal,)*) => {
        /// What a step of a script does.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum ScriptCall { $($call,)* }

        impl ScriptCall {
            /// Every call.
            pub const ALL: &[Self] = &[$(Self::$call),*];

            fn row(self) -> (&'static str, Effect, &'static [Object], &'static str) {
                match self {
                    $(Self::$call => ($name, Effect::$effect, &[$(Object::$object),*], $variants),)*
                }
            }
        }
    };
}

// Each call's name, its effect, the objects that it takes, and the words that choose its arguments.
calls! {
    AllocPd "alloc_pd" Creates [Pd] "",
    DeallocPd "dealloc_pd" Destroys [Pd] "",
    CreateCq "create_cq" Creates [Cq] "tiny small large",
    ResizeCq "resize_cq" Uses [Cq] "tiny small large",
    PollCq "poll_cq" Uses [Cq] "",
    NotifyCq "req_notify_cq" Uses [Cq] "",
    DestroyCq "destroy_cq" Destroys [Cq] "",
    CreateSrq "create_srq" Creates [Srq Pd] "tiny small large",
    ModifySrq "modify_srq" Uses [Srq] "limit tiny small large",
    QuerySrq "query_srq" Uses [Srq] "",
    PostSrqRecv "post_srq_recv" Uses [Srq Mr] "",
    DestroySrq "destroy_srq" Destroys [Srq] "",
    RegMr "reg_mr" Creates [Mr Pd] "remote local",
    ReregMr "rereg_mr" Uses [Mr Pd] "pd access memory",
    DeregMr "dereg_mr" Destroys [Mr] "",
    AllocMw "alloc_mw" Creates [Mw Pd] "",
    BindMw "bind_mw" Uses [Mw Qp Mr] "",
    DeallocMw "dealloc_mw" Destroys [Mw] "",
    CreateAh "create_ah" Creates [Ah Pd] "",
    DestroyAh "destroy_ah" Destroys [Ah] "",
    CreateQp "create_qp" Creates [Qp Pd Cq] "rc uc ud",
    CreateSrqQp "create_srq_qp" Creates [Qp Pd Cq Srq] "rc ud",
    ModifyQp "modify_qp" Uses [Qp] "reset init resume sqd error",
    ReadyToReceive "modify_qp_to_rtr" Uses [Qp Qp] "no_reads one_read most_reads",
    ReadyToSend "modify_qp_to_rts" Uses [Qp] "no_reads one_read most_reads",
    Retune "modify_qp_in_sqd" Uses [Qp] "no_reads one_read most_reads",
    QueryQp "query_qp" Uses [Qp] "",
    AttachMcast "attach_mcast" Uses [Qp] "",
    DetachMcast "detach_mcast" Uses [Qp] "",
    PostRecv "post_recv" Uses [Qp Mr] "",
    PostSend "post_send" Uses [Qp Mr Mr] "send write read atomic",
    PostDatagram "post_datagram" Uses [Qp Mr Ah Qp] "",
    DestroyQp "destroy_qp" Destroys [Qp] "",
    CreateId "rdma_create_id" Creates [Id] "tcp udp",
    SetOption "rdma_set_option" Uses [Id] "tos reuseaddr afonly ack_timeout",
    Bind "rdma_bind_addr" Uses [Id] "own any loopback no_device",
    Listen "rdma_listen" Uses [Id] "",
    ResolveAddr "rdma_resolve_addr" Uses [Id Id] "own from_own any loopback silent no_device",
    ResolveRoute "rdma_resolve_route" Uses [Id] "",
    Connect "rdma_connect" Uses [Id Qp] "",
    GetRequest "rdma_get_request" Creates [Id] "",
    Accept "rdma_accept" Uses [Id Qp] "",
    Reject "rdma_reject" Uses [Id] "",
    Disconnect "rdma_disconnect" Uses [Id] "",
    Join "rdma_join_multicast" Uses [Id] "full send_only",
    Leave "rdma_leave_multicast" Uses [Id] "",
    Migrate "rdma_migrate_id" Uses [Id] "",
    QueryRoute "rdma_query_route" Uses [Id] "",
    DestroyId "rdma_destroy_id" Destroys [Id] "",
    GetEvents "rdma_get_cm_events" Uses [] "",
    Dump "dump_resources" Uses [] "",
    Pause "pause" Uses [] "short long",
}

impl ScriptCall {
    /// Its name in a file.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    /// What it does to its first object.
    pub fn effect(self) -> Effect {
        self.row().1
    }

    /// The kinds of the objects that it takes.
    pub fn objects(self) -> &'static [Object] {
        self.row().2
    }

    /// The words that choose its arguments. A call with no choice has one empty word.
    pub fn variants(self) -> impl Iterator<Item = &'static str> {
        self.row().3.split(' ')
    }
}

/// One call, such as `create_qp qp0 pd0 cq1 rc`. It is left out if one of its objects does not exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ScriptStep {
    pub call: ScriptCall,
    pub slots: Vec<Slot>,
    variant: usize,
}

impl ScriptStep {
    /// `indices` number the call's objects. A `variant` that the call lacks stands for its first.
    pub fn new(call: ScriptCall, indices: impl IntoIterator<Item = u8>, variant: &str) -> Self {
        let slots = call
            .objects()
            .iter()
            .zip(indices)
            .map(|(&object, index)| Slot(object, index));
        let variant = call
            .variants()
            .position(|word| word == variant)
            .unwrap_or(0);
        Self {
            call,
            slots: slots.collect(),
            variant,
        }
    }

    /// The word that chooses its arguments.
    pub fn variant(&self) -> &'static str {
        self.call.variants().nth(self.variant).unwrap_or_default()
    }

    /// The object that it creates, if it creates one.
    pub fn creates(&self) -> Option<Slot> {
        (self.call.effect() == Effect::Creates).then(|| self.slots[0])
    }

    /// The objects that must exist. The listener whose port an id resolves need not.
    pub fn needs(&self) -> &[Slot] {
        match self.call {
            ScriptCall::ResolveAddr => &self.slots[..1],
            _ => &self.slots[self.creates().iter().count()..],
        }
    }
}

impl fmt::Display for ScriptStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.call.name())?;
        self.slots
            .iter()
            .try_for_each(|slot| write!(f, " {slot}"))?;
        match self.variant() {
            "" => Ok(()),
            word => write!(f, " {word}"),
        }
    }
}

impl FromStr for ScriptStep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (calls, mut words) = (ScriptCall::ALL.iter().copied(), text.split_whitespace());
        let name = words.next().unwrap_or_default();
        let call = calls
            .clone()
            .find(|call| call.name() == name)
            .ok_or_else(|| {
                format!(
                    "unknown call `{name}`{}",
                    did_you_mean(name, calls.map(ScriptCall::name))
                )
            })?;
        let mut read = || {
            let mut index_of = |&object| {
                let word = words.next()?;
                (0..SLOTS).find(|&index| Slot(object, index).to_string() == word)
            };
            let indices = call
                .objects()
                .iter()
                .map(&mut index_of)
                .collect::<Option<Vec<_>>>()?;
            let variant = words.next().unwrap_or_default();
            let is_whole = call.variants().any(|word| word == variant) && words.next().is_none();
            is_whole.then(|| Self::new(call, indices, variant))
        };
        read().ok_or_else(|| {
            let choices = match call.row().3 {
                "" => String::new(),
                words => format!(", and a last word of: {words}"),
            };
            format!(
                "`{text}` should be like `{}`, with objects numbered below {SLOTS}{choices}",
                Self::new(call, [0; 4], "")
            )
        })
    }
}

crate::text::stored_as_text!(ScriptStep);

/// A sequence of calls, which may end in a race.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Script {
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub calls: Vec<ScriptStep>,
    /// The kernel's work for these is held at one point after another, in a run of its own for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub held: Vec<ScriptStep>,
    /// These are made on the other CPU meanwhile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub against: Vec<ScriptStep>,
}

/// A number that is the same for the same text, in every release.
pub fn digest(text: &str) -> u64 {
    let stir = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, stir)
}

/// The steps in one line.
pub fn listed(steps: &[ScriptStep]) -> String {
    Vec::from_iter(steps.iter().map(ScriptStep::to_string)).join("; ")
}

impl Script {
    /// Whether it ends in a race.
    pub fn is_race(&self) -> bool {
        !self.held.is_empty()
    }

    /// How many steps it has in all.
    pub fn size(&self) -> usize {
        self.calls.len() + self.held.len() + self.against.len()
    }

    /// Says what is wrong with a script that a user wrote.
    pub fn validate(&self) -> Result<(), String> {
        match self.held.is_empty() == self.against.is_empty() {
            true => crate::words::within(
                "the number of a script's steps",
                self.size(),
                1..=MOST_STEPS,
            )
            .map(drop),
            false => Err("a race needs both `held` and `against`".into()),
        }
    }
}

/// Tells a script from every other. A short one is given whole.
impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 14;
        if self.is_race() {
            write!(
                f,
                "({}) against ({}), after ",
                listed(&self.held),
                listed(&self.against)
            )?;
        }
        match self.calls.len() {
            0 => f.write_str("no call"),
            1..=MOST_SHOWN => f.write_str(&listed(&self.calls)),
            count => write!(f, "{count} calls ({:016x})", digest(&listed(&self.calls))),
        }
    }
}
