//! A scenario, once its file has been read.

use std::collections::BTreeMap;

use rdmalab_protocol::{
    Capability, Expect, Fault, Goal, Providers, Site, Value,
    workload::{Client, Spec},
};
use schemars::JsonSchema;
use serde::Deserialize;

/// The newest version of the file format.
pub const VERSION: u32 = 1;

/// A workload, faults, and what a tracer should say of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    /// What `rdmalab run` takes to run it again: a path, or a built-in name.
    pub name: String,
    pub providers: Providers,
    /// It does not apply to a device that lacks one of these.
    pub needs: Vec<Capability>,
    pub work: Work,
    /// If there are any, each takes the workload's place in turn.
    pub clients: Vec<Client>,
    /// The same workload also runs outside the faults' reach, and none of its calls may fail.
    pub bystander: bool,
    /// The seconds that each trial may take.
    pub timeout_s: u32,
    pub expects: Vec<Expect>,
    /// The workload with the fix applied. It runs last, and nothing in it may fail.
    pub remedy: Option<Spec>,
}

impl Scenario {
    /// The command of each of its workloads, which is empty for a built-in one.
    pub fn commands(&self) -> impl Iterator<Item = &Vec<String>> {
        let listed = match &self.work {
            Work::Listed { workload, .. } => Some(workload),
            Work::Campaign(_) => None,
        };
        listed.into_iter().chain(&self.remedy).map(|it| &it.command)
    }

    /// What a real host must allow.
    pub fn permission(&self) -> rdmalab_protocol::Permission {
        use rdmalab_protocol::Permission;
        let Work::Listed {
            workload, faults, ..
        } = &self.work
        else {
            return Permission::Wedge;
        };
        let impairment = workload
            .conditions
            .impairs_link()
            .then_some(Permission::Change);
        let needs = faults
            .iter()
            .map(|listed| listed.fault.permission())
            .chain(impairment);
        needs.max().unwrap_or_default()
    }
}

/// What a scenario runs.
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

/// A fault, and the drivers that it is written for.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub fault: Fault,
    pub providers: Providers,
}

/// Whether a scenario's faults are armed together.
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
    /// How many of the sites to try. The seed chooses them.
    pub sample: Option<u32>,
    pub driver_only: bool,
    pub goal: Goal,
    /// Functions whose type says that they can fail and that cannot, each with the reason.
    pub except: BTreeMap<Site, String>,
}
