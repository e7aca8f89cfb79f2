//! The state of the machine that a workload or a user's program runs under.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{error::Result, size::Size};

/// Below this the agent and the tracer, which the setting binds too, could not go on.
const FEWEST_MAPPINGS: u64 = 512;

/// A key that is absent leaves the target as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Conditions {
    /// RLIMIT_MEMLOCK. CAP_IPC_LOCK is taken away, since it would make the limit void.
    pub memlock: Option<Limit>,
    /// RLIMIT_NOFILE.
    pub open_files: Option<Limit>,
    /// `hca_object` in the cgroup's `rdma.max`.
    pub cgroup_objects: Option<Limit>,
    /// `hca_handle` in the same file.
    pub cgroup_handles: Option<Limit>,
    /// The sysctl, from 512 up.
    pub max_map_count: Option<Limit>,
    /// Whether /dev/infiniband/* can be opened.
    pub device_node: Option<Node>,
    /// The GID index, and $RDMALAB_GID_INDEX: "valid", "empty" or a number. For `qp` and `ah` on RoCE.
    /// It, `peer` and `link` exclude each other.
    pub gid: Option<GidSlot>,
    /// Of the lab's own address, for `qp`, `ah` and `cm` on RoCE. A program's TCP must then use 127.0.0.1.
    pub peer: Option<Peer>,
    /// Adds $RDMALAB_PEER_DEVICE across a link, for `write` on rxe. rxe takes a retry count of 7 to
    /// mean for ever, so a program that gives 7 waits on a lost link until it is stopped.
    pub link: Option<Wire>,
    /// These three are on the link to a peer host, in each direction.
    pub loss_percent: Option<u8>,
    pub delay_ms: Option<u16>,
    /// Every packet is dropped for so long, once 200 have come. The carrier stays.
    pub outage_ms: Option<u16>,
}

/// Whether a process may open the device's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    Allowed,
    Denied,
}

/// Whether the peer's address can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Peer {
    Reachable,
    /// Nothing answers for its address.
    Silent,
    Unrouted,
}

/// The link to a second device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Wire {
    Up,
    /// It loses its carrier once traffic flows.
    Lost,
    /// It stays up, and drops every answer once traffic flows.
    Dropping,
    /// It goes down once traffic flows, and comes back. So does the far address.
    Flapping,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number, or a word in quotes")]
enum Written {
    Number(u64),
    Word(String),
}

/// A number, or no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "Written")]
pub enum Limit {
    Of(u64),
    Unlimited,
}

impl TryFrom<Written> for Limit {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        match written {
            Written::Number(number) => Ok(Self::Of(number)),
            Written::Word(word) if word.eq_ignore_ascii_case("unlimited") => Ok(Self::Unlimited),
            Written::Word(word) => match word.parse() {
                Ok(Size(bytes)) if i64::try_from(bytes).is_ok() => Ok(Self::Of(bytes as u64)),
                Ok(_) => Err(format!("{word:?} is too large: write \"unlimited\"")),
                Err(why) => Err(format!("{why}; a limit can also be \"unlimited\"")),
            },
        }
    }
}

impl From<Limit> for Written {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Of(number) => Self::Number(number),
            Limit::Unlimited => Self::Word("unlimited".into()),
        }
    }
}

impl Limit {
    /// The number, with `unlimited` standing for no limit.
    pub fn or(self, unlimited: u64) -> u64 {
        match self {
            Self::Of(number) => number,
            Self::Unlimited => unlimited,
        }
    }
}

/// The GID index that the workload is told to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "Written")]
pub enum GidSlot {
    Valid,
    Empty,
    Index(u8),
}

impl TryFrom<Written> for GidSlot {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, &'static str> {
        match written {
            Written::Number(index @ ..=255) => Ok(Self::Index(index as u8)),
            Written::Word(word) if word == "valid" => Ok(Self::Valid),
            Written::Word(word) if word == "empty" => Ok(Self::Empty),
            _ => Err("`gid` is \"valid\", \"empty\", or an index from 0 to 255"),
        }
    }
}

impl From<GidSlot> for Written {
    fn from(slot: GidSlot) -> Self {
        match slot {
            GidSlot::Valid => Self::Word("valid".into()),
            GidSlot::Empty => Self::Word("empty".into()),
            GidSlot::Index(index) => Self::Number(index.into()),
        }
    }
}

impl Conditions {
    /// Whether no condition is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it loses or delays packets between two hosts.
    pub fn impairs_link(&self) -> bool {
        self.loss_percent.is_some() || self.delay_ms.is_some() || self.outage_ms.is_some()
    }

    /// Says what is wrong, if anything is.
    pub fn validate(&self) -> Result<(), String> {
        if self.loss_percent > Some(100) {
            return Err("loss_percent must be from 0 to 100".into());
        }
        let ranges = [
            (
                "max_map_count",
                self.max_map_count,
                FEWEST_MAPPINGS..=i32::MAX as u64,
            ),
            ("open_files", self.open_files, 8..=MOST_OPEN_FILES),
            ("cgroup_objects", self.cgroup_objects, 0..=i32::MAX as u64),
            ("cgroup_handles", self.cgroup_handles, 0..=i32::MAX as u64),
        ];
        for (key, limit, range) in ranges {
            if matches!(limit, Some(Limit::Of(number)) if !range.contains(&number)) {
                return Err(format!(
                    "{key} must be from {} to {}, or \"unlimited\"",
                    range.start(),
                    range.end()
                ));
            }
        }
        match [self.gid.is_some(), self.peer.is_some(), self.link.is_some()]
            .iter()
            .filter(|set| **set)
            .count()
        {
            ..=1 => Ok(()),
            _ => Err("`gid`, `peer` and `link` each choose the path: give one of them".into()),
        }
    }
}

impl FromStr for Conditions {
    type Err = String;

    /// Takes one `KEY=VALUE`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text
            .split_once('=')
            .ok_or("a condition is KEY=VALUE, as in memlock=64KiB")?;
        let value = value
            .trim()
            .parse()
            .map_or_else(|_| value.trim().into(), toml::Value::Integer);
        let table = toml::Table::from_iter([(key.trim().to_owned(), value)]);
        let conditions: Self = table
            .try_into()
            .map_err(|error| error.message().to_owned())?;
        conditions.validate().map(|()| conditions)
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&settings(self))
    }
}

/// The keys that are set.
pub fn table(value: &impl Serialize) -> toml::Table {
    toml::Table::try_from(value).expect("settings are plain data")
}

/// A table's keys and values, as `KEY=VALUE` words.
pub fn settings(value: &impl Serialize) -> String {
    let pairs = table(value)
        .into_iter()
        .map(|(key, value)| format!("{key}={value}").replace(['"', ' '], ""));
    pairs.collect::<Vec<_>>().join(" ")
}

/// `base`, with each key that `changes` sets.
pub fn overridden<T: Serialize + DeserializeOwned>(base: &T, changes: &T) -> T {
    let mut keys = table(base);
    keys.extend(table(changes));
    keys.try_into().expect("each key was valid before")
}

/// The hard limit that a guest starts with.
pub const MOST_OPEN_FILES: u64 = 524_288;
