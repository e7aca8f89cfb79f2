//! Scenarios: a workload, faults, and what a tracer should say of them.

mod expect;
mod format;
mod outline;
mod parse;
mod providers;
mod setting;
pub mod suite;

use std::collections::BTreeMap;

use rdmatrace::{errno::Errno, record::MismatchKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    format::schema,
    outline::outline,
    parse::{parse, read},
    providers::{DriverRelease, Providers},
};
use super::{Fault, Site, Value};
use crate::workload::Spec;

/// The newest version of the file format.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    /// What `rdmalab run` takes to run it again: a path, or a built-in name.
    pub name: String,
    pub providers: Providers,
    pub work: Work,
    /// The same workload also runs outside the faults' reach, and none of its calls may fail.
    pub bystander: bool,
    /// Of each trial.
    pub timeout_s: u32,
    pub expects: Vec<Expect>,
    /// The workload with the fix applied. It runs last, and nothing in it may fail.
    pub remedy: Option<Spec>,
}

impl Scenario {
    /// What a real host must allow.
    pub fn licence(&self) -> crate::agent::host::Licence {
        use crate::agent::host::Licence;
        let Work::Listed {
            workload, faults, ..
        } = &self.work
        else {
            return Licence::Wedge;
        };
        let impairment = workload
            .conditions
            .impairs_link()
            .then_some(Licence::Change);
        let needs = faults
            .iter()
            .map(|listed| listed.fault.licence())
            .chain(impairment);
        needs.max().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "there is one for each scenario, and nearly all are the large kind"
)]
pub enum Work {
    Listed {
        workload: Spec,
        faults: Vec<Listed>,
        order: Order,
    },
    Campaign(Campaign),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub fault: Fault,
    pub providers: Providers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The workload runs once, with every fault armed.
    #[default]
    Together,
    /// The workload runs once for each fault.
    InTurn,
}

/// Faults at every site that some workloads are seen to execute.
#[derive(Clone, Debug, PartialEq)]
pub struct Campaign {
    pub workloads: Vec<String>,
    pub errnos: Vec<Value>,
    /// How often to fire at each site.
    pub per_site: u32,
    /// Only so many of the sites, drawn by the seed.
    pub sample: Option<u32>,
    pub goal: Goal,
    /// Functions whose type says that they can fail and that cannot, each with the reason.
    pub except: BTreeMap<Site, String>,
}

/// What a campaign must reach to pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub faults: u64,
    /// The share of exact origins in the driver and what it calls, over faults and over sites.
    pub exact: f64,
}

/// `verb` and `errno` select failed calls; the rest is what must be true of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expect {
    pub verb: Option<String>,
    pub errno: Option<Errno>,
    pub count: Option<u64>,
    /// Any of these is exact, since kernels differ in what they inline.
    pub origins: Vec<String>,
    /// The callers of a natural failure's origin.
    pub callers: Vec<String>,
    pub cause: Option<String>,
    /// The calls are probes, and must raise no alarm.
    pub benign: bool,
    /// A mismatch record is expected, and not a failed call.
    pub mismatch: Option<MismatchKind>,
    /// The faults fire, and no call fails.
    pub absorbed: bool,
    /// The calls fail before they reach the RDMA stack, so no tracer is held to them.
    #[serde(default)]
    pub unseen: bool,
    /// A completion status or an event is expected, and not a failed call.
    #[serde(default)]
    pub report: Option<String>,
    /// Of the user's own program.
    #[serde(default)]
    pub exit_code: Option<u8>,
    /// The trial is of a remedy, and nothing may fail.
    #[serde(default)]
    pub cured: bool,
    /// Not saved, since a trial holds only the expectations that apply.
    #[serde(skip)]
    pub providers: Providers,
    /// The file and line.
    pub source: String,
}

impl Expect {
    pub fn is_about_calls(&self) -> bool {
        self.mismatch.is_none()
            && !self.absorbed
            && !self.cured
            && self.report.is_none()
            && self.exit_code.is_none()
    }

    pub fn selects(&self, verb: &str, errno: Errno) -> bool {
        self.is_about_calls()
            && self.verb.as_deref().is_none_or(|wanted| wanted == verb)
            && self.errno.is_none_or(|wanted| wanted == errno)
    }
}
