//! What a scenario can change about the calls that a workload makes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::conditions::{Conditions, table};
use crate::words::within;

const MOST_OBJECTS: u32 = 100_000;

/// The keys of `[request]` and the path conditions that each workload heeds.
const KEYS: [(&str, &[&str]); 11] = [
    ("device", &["objects"]),
    ("pd", &["objects"]),
    ("mr", &["objects", "buffer", "access"]),
    ("cq", &["objects", "cqe"]),
    ("channel", &["objects"]),
    ("srq", &["objects", "max_recv_wr"]),
    ("ah", &["objects", "port", "grh", "peer_gid", "gid", "peer"]),
    (
        "qp",
        &[
            "objects",
            "max_send_wr",
            "max_recv_wr",
            "max_sge",
            "max_inline_data",
            "states",
            "port",
            "grh",
            "peer_gid",
            "gid",
            "peer",
        ],
    ),
    ("send", &["mistake"]),
    ("write", &["mistake", "link"]),
    ("cm", &["mistake", "peer"]),
];

/// The arguments that a workload passes to its verbs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// How many to hold at once.
    pub objects: Option<u32>,
    /// The kind of memory that the workload `mr` registers.
    pub buffer: Option<Memory>,
    /// `enum ibv_access_flags`.
    pub access: Option<u32>,
    /// The entries of each CQ that the workload `cq` makes.
    pub cqe: Option<u32>,
    pub max_send_wr: Option<u32>,
    pub max_recv_wr: Option<u32>,
    pub max_sge: Option<u32>,
    pub max_inline_data: Option<u32>,
    /// That a new QP is taken through.
    pub states: Option<Vec<State>>,
    pub port: Option<u8>,
    /// `is_global`, for `qp` and `ah`.
    pub grh: Option<bool>,
    pub peer_gid: Option<PeerGid>,
    /// A deliberate error in the workload `send`, `write` or `cm`.
    pub mistake: Option<Mistake>,
}

/// The kind of buffer to register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Writable,
    ReadOnly,
    /// One page in the middle is not mapped.
    Hole,
    /// Reserved, as GPU memory is in a process's address space.
    Inaccessible,
}

/// A state of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    Reset,
    Init,
    Rtr,
    Rts,
    Err,
}

/// The GID that a path gives its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PeerGid {
    Valid,
    Empty,
    OtherFamily,
}

/// A deliberate error in a transfer. `none` is the control, which runs the same code correctly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mistake {
    None,
    PeerGone,
    StaleLocalKey,
    NoReceive,
    StaleReceiveKey,
    SmallCq,
    StaleRemoteKey,
    NoRemoteAccess,
    /// The peer's QP, and not its region, lacks the right.
    NoQpAccess,
    NoListener,
    /// Each receive has room for half of a message.
    ShortReceive,
}

impl Mistake {
    fn suits(self, workload: &str) -> bool {
        match self {
            Self::None => true,
            Self::PeerGone | Self::StaleLocalKey => workload != "cm",
            Self::NoReceive | Self::StaleReceiveKey | Self::SmallCq | Self::ShortReceive => {
                workload == "send"
            }
            Self::StaleRemoteKey | Self::NoRemoteAccess | Self::NoQpAccess => workload == "write",
            Self::NoListener => workload == "cm",
        }
    }
}

impl Request {
    /// Whether no key is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses what the workload would ignore.
    pub fn validate(&self, workload: &str, conditions: &Conditions) -> Result<(), String> {
        let takes = |name: &str, key: &str| {
            KEYS.iter()
                .any(|(known, keys)| *known == name && keys.contains(&key))
        };
        let of_path = table(conditions)
            .into_iter()
            .filter(|(key, _)| ["gid", "peer", "link"].contains(&&**key));
        if let Some((key, _)) = table(self)
            .into_iter()
            .chain(of_path)
            .find(|(key, _)| !takes(workload, key))
        {
            let takers: Vec<_> = KEYS
                .iter()
                .map(|row| row.0)
                .filter(|name| takes(name, &key))
                .collect();
            return Err(format!(
                "`{key}` does nothing for the workload {workload}; it is for {}",
                takers.join(", ")
            ));
        }
        if self.mistake.is_some_and(|mistake| !mistake.suits(workload)) {
            return Err(format!("the workload {workload} cannot make that mistake"));
        }
        within("objects", self.objects.unwrap_or(1), 1..=MOST_OBJECTS).map(drop)
    }
}
