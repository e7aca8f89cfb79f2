//! Which workload to run, how often, and on what.

use serde::{Deserialize, Serialize};

use super::{
    catalog::{self, Kind, Quirk, find},
    client::Client,
    conditions::Conditions,
    port::Wiring,
    request::Request,
};
use crate::{error::Result, size::Size, words::within};

const MAX_THREADS: u32 = 1024;
const MAX_PROCESSES: u32 = 256;
/// Every call is saved, so more would fill a disk.
const MAX_PASSES: u32 = 10_000_000;
const MAX_THREADS_IN_ALL: u64 = 4096;
const DEFAULT_MESSAGES: u32 = 100;
/// perftest refuses fewer.
const FEWEST_MESSAGES: u32 = 5;

/// Every thread of every process makes `iterations` passes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub name: String,
    #[serde(default = "one")]
    pub iterations: u32,
    #[serde(default = "one")]
    pub threads: u32,
    #[serde(default = "one")]
    pub processes: u32,
    /// Of each buffer or message. The default is 64 KiB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// The user's own program, which takes the place of a built-in workload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// So does a program that the lab knows. It sends `iterations` messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Client>,
    #[serde(default, skip_serializing_if = "Request::is_empty")]
    pub request: Request,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The first verb that fails is called again, and the workload goes on with the same objects.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retry: bool,
    /// The agent fills it in, once it has imposed the conditions.
    #[serde(default, skip_serializing_if = "is_plain")]
    pub wiring: Wiring,
}

fn is_plain(wiring: &Wiring) -> bool {
    *wiring == Wiring::default()
}

fn one() -> u32 {
    1
}

impl Spec {
    /// One pass on one thread.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            iterations: 1,
            threads: 1,
            processes: 1,
            size: None,
            command: Vec::new(),
            client: None,
            request: Request::default(),
            conditions: Conditions::default(),
            retry: false,
            wiring: Wiring::default(),
        }
    }

    /// One run of the user's own program.
    pub fn program(command: Vec<String>) -> Self {
        Self {
            command,
            ..Self::new("command")
        }
    }

    /// One job of a client.
    pub fn client(client: Client) -> Self {
        Self {
            client: Some(client),
            iterations: DEFAULT_MESSAGES,
            ..Self::new("client")
        }
    }

    /// Whether it runs a program whose calls the lab does not record: the user's own, or a client.
    pub fn is_program(&self) -> bool {
        !self.command.is_empty() || self.client.is_some()
    }

    /// Whether it is a built-in workload with this quirk.
    pub fn has(&self, quirk: Quirk) -> bool {
        find(&self.name).is_some_and(|workload| workload.quirks.contains(&quirk))
    }

    /// Whether two hosts run it together.
    pub fn is_paired(&self) -> bool {
        find(&self.name).is_some_and(|workload| workload.kind == Kind::Paired)
    }

    /// Whether a request, or a condition on the path, decides its calls.
    pub fn is_shaped(&self) -> bool {
        let Conditions {
            gid, peer, link, ..
        } = self.conditions;
        !self.request.is_empty() || gid.is_some() || peer.is_some() || link.is_some()
    }

    /// Says what is wrong, if anything is.
    pub fn validate(&self) -> Result<(), String> {
        self.conditions.validate()?;
        if let Some(client) = &self.client {
            within("iterations", self.iterations, FEWEST_MESSAGES..=MAX_PASSES)?;
            let plain = Self {
                conditions: self.conditions.clone(),
                iterations: self.iterations,
                ..Self::client(client.clone())
            };
            return match *self == plain {
                true => Ok(()),
                false => Err("a client takes only `iterations` and [conditions]".into()),
            };
        } else if self.is_program() {
            let plain = Self {
                conditions: self.conditions.clone(),
                ..Self::program(self.command.clone())
            };
            return match *self == plain {
                true => Ok(()),
                false => Err("a `command` runs once and makes its own requests, so it takes no size, counts or [request]".into()),
            };
        }
        let workload =
            catalog::find(&self.name).ok_or_else(|| format!("unknown workload {:?}", self.name))?;
        if self.has(Quirk::Registers) {
            return Err(format!("only a sweep runs the workload {}", self.name));
        }
        for (key, value, most) in [
            ("iterations", self.iterations, MAX_PASSES),
            ("threads", self.threads, MAX_THREADS),
            ("processes", self.processes, MAX_PROCESSES),
        ] {
            within(key, value, 1..=most)?;
        }
        let threads = u64::from(self.threads * self.processes);
        within("threads times processes", threads, 1..=MAX_THREADS_IN_ALL)?;
        let passes = threads * u64::from(self.iterations);
        within("the passes of all threads", passes, 1..=MAX_PASSES.into())?;
        self.request.validate(&self.name, &self.conditions)?;
        if workload.kind == catalog::Kind::Paired
            && (self.iterations, self.threads, self.processes) != (1, 1, 1)
        {
            return Err(format!(
                "{} takes one iteration of one thread in one process",
                self.name
            ));
        }
        match workload.quirks.first() {
            Some(Quirk::OneThread) if self.threads > 1 => {
                return Err(format!(
                    "{} affects its whole process: use processes, not threads",
                    self.name
                ));
            }
            Some(Quirk::OneObject | Quirk::InKernel) if self.threads > 1 || self.processes > 1 => {
                return Err(format!("{} takes one thread in one process", self.name));
            }
            _ => {}
        }
        within(
            "size",
            self.size.unwrap_or(Size(1)),
            Size(1)..=Size(1 << 30),
        )
        .map(drop)
    }
}
