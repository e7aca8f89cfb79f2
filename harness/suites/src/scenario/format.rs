//! A scenario file's tables, as they are written. Their comments are the JSON Schema's descriptions.

use std::collections::BTreeMap;

use rdmalab_protocol::{
    Capability, Mechanism, Providers, Result, Site, Size, Trigger,
    input::{Located, Maybe},
    workload::{self, Conditions, Request},
};
use rdmatrace_model::record::MismatchKind;
use schemars::{JsonSchema, Schema, generate::SchemaSettings};
use serde::Deserialize;

use super::{definition::Order, finding};

/// A workload, the faults to inject under it, and what a tracer should say.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Scenario")]
pub(crate) struct File {
    /// The version of the format.
    #[serde(rename = "version")]
    #[schemars(range(min = 1, max = super::definition::VERSION))]
    _version: Option<u32>,
    /// Such as `["rxe"]`, `["siw>=6.8"]` or `["not siw<6.8"]`. On another it does not apply.
    #[serde(default)]
    pub providers: Providers,
    /// The scenario does not apply to a device that lacks one of these.
    #[serde(default)]
    pub needs: Vec<Capability>,
    /// A built-in workload. One that the device cannot run makes the scenario inconclusive.
    #[schemars(extend("enum" = workload::names().collect::<Vec<_>>()))]
    pub workload: Maybe<String>,
    /// Your own program, in place of a workload.
    pub command: Maybe<CommandLine>,
    /// Other people's programs, in place of a workload: "perftest", "libfabric", "ucx-debian", "ucx",
    /// "openmpi", "nccl" or "nvme". Each runs as a job, and an [[expect]] describes its first failure.
    pub clients: Maybe<Words>,
    pub request: Maybe<Request>,
    pub conditions: Maybe<Conditions>,
    pub remedy: Maybe<RemedyTable>,
    /// The passes that every thread of every process makes, or the messages that a client sends.
    pub iterations: Maybe<u32>,
    /// In each process. The default is 1.
    pub threads: Maybe<u32>,
    /// The default is 1.
    pub processes: Maybe<u32>,
    /// Of each buffer or message. The default is "64KiB".
    pub size: Maybe<Size>,
    /// "in_turn" runs the workload once for each fault. The default is "together".
    pub order: Maybe<Order>,
    /// The workload also runs outside the faults' reach, and none of its calls may fail.
    pub bystander: Maybe<bool>,
    /// The seconds that each trial may take. The default is 120.
    pub timeout_s: Maybe<u32>,
    pub campaign: Maybe<CampaignTable>,
    #[serde(default)]
    pub fault: Vec<Located<FaultTable>>,
    #[serde(default)]
    pub expect: Vec<Located<ExpectTable>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FaultTable {
    /// A kernel function, a driver's operation, a verb, "OPCODE@firmware" or "traffic". A list makes one fault each.
    /// Copies such as `.isra.0` are included. "NAME@MODULE" always means a function.
    pub site: Located<Words>,
    /// What it returns instead of running: an errno, "null", "false", "success" or "raw=N". Firmware
    /// takes "STATUS[/SYNDROME]", "timeout", "undelivered", "fatal", "port_down" or "port_events". In a function, "allocation",
    /// "allocations", "copy" and "kill" hit its requests for memory. A verb takes "argument", and
    /// "traffic" takes "kill", "remove_device", "remove_address", "rename_device", "reset_device",
    /// "link_down", "change_mtu", "change_mac", "remove_link" or "unload_driver".
    pub value: Located<Words>,
    /// Which calls fail, such as "nth=3" or "after=10,every=2,times=5".
    #[serde(default)]
    pub trigger: Trigger,
    /// Chosen for the kernel and the tracer, unless it is given.
    pub mechanism: Maybe<Mechanism>,
    /// Fire only where this function is among the callers.
    pub under: Option<Site>,
    /// Also fire while the process closes its device or exits.
    #[serde(default)]
    pub teardown: bool,
    /// Lets one file hold each driver's sites.
    #[serde(default)]
    pub providers: Providers,
}

/// `verb` and `errno` select failed calls. The rest is what must be true of them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExpectTable {
    /// Each trial must have at least one such failed call.
    pub verb: Maybe<String>,
    pub errno: Maybe<Word>,
    /// Exactly so many calls fail.
    pub count: Option<u64>,
    /// The tracer must name this function, or one of a list.
    pub origin: Maybe<Words>,
    /// Callers of a natural failure's origin. Naming one counts as an ancestor, and not as wrong.
    pub callers: Maybe<Words>,
    /// The tracer must give this cause. With `wc_status` or `event`, it must then report that too.
    pub cause: Option<String>,
    /// The calls are probes, and an alarm about them is false.
    #[serde(default)]
    pub benign: bool,
    /// The tracer must print a mismatch of this kind, with `verb` and `origin` if they are given.
    pub mismatch: Option<MismatchKind>,
    /// The faults must fire, and no call may fail.
    #[serde(default)]
    pub absorbed: bool,
    /// The calls fail before they reach the RDMA stack, so no tracer is held to them.
    #[serde(default)]
    pub unseen: bool,
    /// A completion status that must come, such as "RETRY_EXC_ERR".
    pub wc_status: Maybe<Word>,
    /// An event that must come, such as "PORT_ERR".
    pub event: Maybe<String>,
    /// The exit code that a `command` must have.
    pub exit_code: Option<u8>,
    /// It holds only on these.
    #[serde(default)]
    pub providers: Providers,
}

/// Faults at every site that the workloads execute.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CampaignTable {
    /// The default is every healthy one.
    pub workloads: Maybe<Words>,
    /// Up to 8. A function that fails with NULL gets NULL.
    pub errnos: Located<Words>,
    /// The most firings at each site.
    pub per_site: Located<u32>,
    /// How many of the sites to try. The seed chooses them.
    pub sample: Maybe<u32>,
    /// Fail only the functions of the driver's own module.
    #[serde(default)]
    pub driver_only: bool,
    /// With fewer faults, the campaign is inconclusive.
    #[serde(default)]
    pub min_faults: u64,
    /// It fails with a smaller share of exact origins, over faults or over sites, in the driver and
    /// the functions that it calls.
    pub min_exact: Maybe<f64>,
    /// The functions that only look fallible, each with the reason.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub except: BTreeMap<Site, String>,
}

/// What to change so that the failure goes away.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RemedyTable {
    pub workload: Maybe<String>,
    pub command: Maybe<CommandLine>,
    pub size: Option<Size>,
    pub request: Option<Request>,
    pub conditions: Option<Conditions>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a command line in quotes, or a list of its words"
)]
pub(crate) enum CommandLine {
    Line(String),
    Words(Vec<String>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a name in quotes, or a number")]
pub(crate) enum Word {
    Text(String),
    Number(i64),
}

impl Word {
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a name in quotes, or a list of them")]
pub(crate) enum Words {
    One(Word),
    Many(Vec<Word>),
}

impl Words {
    pub(crate) fn each<T>(
        &self,
        convert: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        match self {
            Self::One(word) => Ok(vec![convert(&word.text())?]),
            Self::Many(words) if words.is_empty() => Err("the list is empty".into()),
            Self::Many(words) => words.iter().map(|word| convert(&word.text())).collect(),
        }
    }
}

/// For any file that `rdmalab run` takes. Draft 7 is the newest that all editors read.
pub fn schema() -> Schema {
    let mut generator = SchemaSettings::draft07().into_generator();
    let finding = generator.subschema_for::<finding::File>();
    let scenario = generator.subschema_for::<File>();
    let mut schema = generator.into_root_schema_for::<serde_json::Value>();
    schema.insert("title".into(), "rdmalab scenario".into());
    schema.insert("if".into(), serde_json::json!({"required": ["sweep"]}));
    schema.insert("then".into(), finding.into());
    schema.insert("else".into(), scenario.into());
    schema
}
