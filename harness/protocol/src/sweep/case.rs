//! One thing to try: a workload, and at most one fault.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{error::Result, fault::Fault, site::Site, trigger::Trigger, value::Value, workload};

/// Makes one object of each kind, and exits without destroying any.
pub const EXIT: &str = "exit";
/// These move data until they are told to stop.
pub const TRAFFIC: [&str; 2] = ["traffic", "cm_traffic"];

/// Holds one object of each kind until it is told to stop, and then uses and destroys each.
pub const HELD: &str = "held";
/// Sends requests that a driver may refuse or accept, and so does not record them as calls.
pub const REFUSALS: &str = "refusals";
/// Listens on every address while there is a second device.
pub const TWO_DEVICES: &str = "two_devices";
/// Stands for a user's own program.
pub const COMMAND: &str = "command";
/// The kernel's log has these words before each bad argument.
pub const ANNOUNCEMENT: &str = "rdmalab sends ";

/// Those that only a sweep has, beside the ones in [`WORKLOADS`].
const FURTHER: [&str; 8] = [
    HELD,
    TWO_DEVICES,
    REFUSALS,
    "rereg",
    "wq",
    "device_memory",
    "devx",
    "older_mlx5",
];

/// Whether the function sends a command to firmware.
pub fn sends_command(function: &str) -> bool {
    FIRMWARE_COMMANDS.contains(&function)
}

/// A site is tried in the first of these that reaches it. Those that move data lead, since only
/// they show that an object was left half made.
pub const WORKLOADS: [&str; 18] = [
    "send",
    "write",
    "read",
    "atomic",
    "ud",
    "mw",
    "cm",
    "qp",
    "srq",
    "srq_resize",
    "cq_resize",
    "channel",
    "multicast",
    "ah",
    "mr",
    EXIT,
    TRAFFIC[0],
    TRAFFIC[1],
];

/// Functions that send a command to firmware, which may really refuse it.
const FIRMWARE_COMMANDS: [&str; 7] = [
    "mlx5_cmd_exec",
    "mlx5_cmd_do",
    "mlx5_cmd_exec_cb",
    "__mlx4_cmd",
    "irdma_handle_cqp_op",
    "bnxt_qplib_rcfw_send_message",
    "efa_com_cmd_exec",
];

/// What a case does to its workload.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    #[default]
    None,
    /// One request for memory fails.
    Allocation,
    /// It fails, and so does every later one.
    Allocations,
    /// The process gets SIGKILL at a request for memory.
    Kill,
    KillUnderTraffic,
    RemoveDevice,
    RemoveAddress,
    /// A function returns an error without running.
    Function,
    /// The firmware model refuses a command.
    Firmware,
    /// One copy to or from user space fails.
    Copy,
    /// One request is sent many times, each with one wrong value.
    Argument,
}

impl FaultKind {
    /// The faults that come while data flows.
    pub const UNDER_TRAFFIC: [Self; 3] = [
        Self::KillUnderTraffic,
        Self::RemoveDevice,
        Self::RemoveAddress,
    ];

    /// Whether it comes at a request for memory.
    pub fn is_at_allocation(self) -> bool {
        matches!(self, Self::Allocation | Self::Allocations | Self::Kill)
    }

    /// Whether it comes at a call out of the RDMA modules, for memory or for a copy.
    pub fn has_callee(self) -> bool {
        self.is_at_allocation() || self == Self::Copy
    }

    /// Whether the workload gets SIGKILL.
    pub fn kills(self) -> bool {
        matches!(self, Self::Kill | Self::KillUnderTraffic)
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A workload, and at most one fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub workload: String,
    #[serde(default)]
    pub fault: FaultKind,
    /// The function that fails, or that asks for the memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub site: Option<Site>,
    /// What `site` calls to get the memory, or to copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callee: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub value: Option<Value>,
    /// Which of the site's calls, or of the verb's requests, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nth: Option<u32>,
    /// The verb whose arguments are made wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The verb that fails is called again, and the workload goes on with the same objects.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retry: bool,
    /// The program and its arguments, if the workload is `command`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
}

impl Case {
    /// A case with no site.
    pub fn new(workload: &str, fault: FaultKind) -> Self {
        Self {
            workload: workload.into(),
            fault,
            site: None,
            callee: None,
            value: None,
            nth: None,
            call: None,
            retry: false,
            command: Vec::new(),
        }
    }

    /// The workload with no fault.
    pub fn control(workload: &str) -> Self {
        Self::new(workload, FaultKind::None)
    }

    /// The name of the site's function.
    pub fn function(&self) -> Option<&str> {
        self.site.as_ref().map(|site| site.function.as_str())
    }

    /// Whether a real host can do this to the driver. Skipping a function also skips whatever it
    /// would have set up before it failed.
    pub fn is_real(&self) -> bool {
        self.fault != FaultKind::Function || self.is_firmware()
    }

    /// Whether a tracer has something to add. A skipped function is its own origin.
    pub fn has_origin(&self) -> bool {
        (self.fault == FaultKind::Allocation || self.is_firmware())
            && !self.retry
            && self.command.is_empty()
    }

    /// Whether it fails a command to firmware.
    pub fn is_firmware(&self) -> bool {
        self.fault == FaultKind::Firmware
            || (self.fault == FaultKind::Function && self.function().is_some_and(sends_command))
    }

    /// The fault as the injector takes it.
    pub fn function_fault(&self) -> Option<Fault> {
        let trigger = Trigger {
            after: u64::from(self.nth.unwrap_or(1)) - 1,
            times: Some(1),
            ..Trigger::default()
        };
        Some(Fault {
            teardown: true,
            ..Fault::new(self.site.clone()?, vec![self.value.clone()?], trigger)
        })
    }

    /// Says what is wrong with a case that a user wrote.
    pub fn validate(&self) -> Result<(), String> {
        let fault = self.fault;
        let (at_allocation, in_function) = (
            fault.has_callee(),
            matches!(fault, FaultKind::Function | FaultKind::Firmware),
        );
        for (key, given, needed) in [
            ("site", self.site.is_some(), at_allocation || in_function),
            ("callee", self.callee.is_some(), at_allocation),
            ("value", self.value.is_some(), in_function),
            ("call", self.call.is_some(), fault == FaultKind::Argument),
        ] {
            if given != needed {
                let verdict = if needed { "needs" } else { "takes no" };
                return Err(format!("this kind of fault {verdict} `{key}`"));
            }
        }
        if self.nth == Some(0) {
            return Err("`nth` counts from 1".into());
        }
        if let Some(made) = self.function_fault() {
            if made.is_firmware() != (fault == FaultKind::Firmware) {
                return Err(
                    "`OPCODE@firmware` goes with the fault `firmware`, and with no other".into(),
                );
            }
            made.checked()?;
        }
        let under_traffic = FaultKind::UNDER_TRAFFIC.contains(&fault);
        if under_traffic && !awaits_order(&self.workload) {
            return Err(format!(
                "this fault needs {} or {HELD}",
                TRAFFIC.join(" or ")
            ));
        }
        match (self.workload == COMMAND, self.command.is_empty()) {
            (false, true) => check_workload(&self.workload),
            (true, false) if self.retry || self.call.is_some() => {
                Err("`retry` and `call` need a built-in workload".into())
            }
            (true, false) => Ok(()),
            _ => Err("`command` goes with the workload `command`, and with no other".into()),
        }
    }

    /// The same workload with no fault.
    pub fn without_fault(&self) -> Self {
        Self {
            command: self.command.clone(),
            ..Self::control(&self.workload)
        }
    }
}

/// Whether the workload can be made to wait, with its objects in use, until it is told to stop.
pub fn awaits_order(workload: &str) -> bool {
    TRAFFIC.contains(&workload) || workload == HELD
}

/// Every workload of a sweep: [`WORKLOADS`], and then any other healthy one that adds calls to them.
pub fn workloads() -> impl Iterator<Item = &'static str> {
    const COVERED: [&str; 3] = ["device", "pd", "cq"];
    let healthy = (workload::all().iter()).filter(|one| one.kind == workload::Kind::Healthy);
    let is_new = |name: &&str| !WORKLOADS.contains(name) && !COVERED.contains(name);
    (WORKLOADS.into_iter())
        .chain(healthy.map(|one| one.name).filter(is_new))
        .chain(FURTHER)
}

/// Refuses a name that is no workload of a sweep.
pub fn check_workload(name: &str) -> Result<(), String> {
    match workloads().any(|known| known == name) {
        true => Ok(()),
        false => Err(format!(
            "a sweep has no workload `{name}` (there are {}){}",
            Vec::from_iter(workloads()).join(", "),
            crate::words::did_you_mean(name, workloads())
        )),
    }
}

/// Tells a case from every other.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let site = self.site.as_ref().map(Site::to_string).unwrap_or_default();
        let (callee, nth) = (self.callee.as_deref().unwrap_or(""), self.nth.unwrap_or(1));
        write!(f, "{}: ", self.workload)?;
        match self.fault {
            FaultKind::None => write!(f, "no fault"),
            FaultKind::Argument => {
                let call = self.call.as_deref().unwrap_or_default();
                write!(f, "request #{nth} of {call} has bad arguments")
            }
            FaultKind::Allocation => write!(f, "{callee} #{nth} in {site} fails"),
            FaultKind::Copy => write!(f, "the copy by {callee} #{nth} in {site} fails"),
            FaultKind::Allocations => write!(f, "memory runs out at {callee} #{nth} in {site}"),
            FaultKind::Kill => write!(f, "killed at {callee} #{nth} in {site}"),
            FaultKind::KillUnderTraffic => write!(f, "killed"),
            FaultKind::RemoveDevice => write!(f, "the device is removed"),
            FaultKind::RemoveAddress => write!(f, "the address is removed"),
            FaultKind::Function | FaultKind::Firmware => {
                let value = self.value.as_ref().map(Value::to_string);
                write!(f, "{site} #{nth} returns {}", value.unwrap_or_default())
            }
        }?;
        f.write_str(if self.retry {
            ", and the verb is retried"
        } else {
            ""
        })
    }
}
