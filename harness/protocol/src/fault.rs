//! A fault: a site, what happens there, and a trigger.

use std::str::FromStr;

use rdmatrace_model::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    fault_kind::{FaultKind, InjectedBy},
    mechanism::Mechanism,
    operations,
    permission::Permission,
    site::Site,
    trigger::{Trigger, TriggerCount},
    value::{Value, parse_values_at},
    workload::{Quirk, Spec},
};

/// Something that is made to go wrong at a site, in the calls that a trigger picks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub site: Site,
    /// Each firing draws one.
    pub values: Vec<Value>,
    pub trigger: Trigger,
    /// The mechanism that the user has asked for, if any.
    pub mechanism: Option<Mechanism>,
    /// It also fires while a process closes its device or exits.
    pub teardown: bool,
    /// It fires only in calls that this function makes, directly or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<Site>,
    /// A fault of memory fires only where its site calls this function. Without it, any call counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callee: Option<String>,
    /// It never fires, and only counts the objects that go, for the fault of this index.
    #[serde(skip)]
    pub releases: Option<u32>,
    /// Where the user wrote it, for error messages.
    pub source: String,
}

impl Fault {
    /// A fault by any mechanism, outside teardown, under any caller.
    pub fn new(site: Site, values: Vec<Value>, trigger: Trigger) -> Self {
        Self {
            source: site.to_string(),
            site,
            values,
            trigger,
            mechanism: None,
            teardown: false,
            under: None,
            callee: None,
            releases: None,
        }
    }

    /// Refuses a value or a trigger that does not suit the site.
    pub fn checked(self) -> Result<Self, String> {
        if self.is_firmware() {
            let is_plain =
                self.under.is_none() && self.mechanism.is_none_or(|it| it == Mechanism::Firmware);
            return is_plain
                .then_some(self)
                .ok_or("a firmware fault takes no `under`, and no other `mechanism`".into());
        }
        if self.site == Site::traffic()
            || self
                .values
                .iter()
                .any(|value| matches!(value, Value::Effect(_)))
        {
            return self.checked_effect();
        }
        if self.mechanism == Some(Mechanism::Firmware)
            || self
                .values
                .iter()
                .any(|value| matches!(value, Value::Firmware(_)))
        {
            return Err(format!(
                "{} is a function: a fault of firmware needs a site such as CREATE_QP@firmware",
                self.site
            ));
        }
        if self.trigger.after_objects > 0 && operations::destructor(&self.site).is_none() {
            return Err(format!(
                "`after_objects` needs a driver's operation that makes objects, such as rxe_create_qp or \
                 rxe_reg_user_mr; at {}, `after` counts calls",
                self.site
            ));
        }
        Ok(self)
    }

    fn checked_effect(mut self) -> Result<Self, String> {
        let (kind, trigger) = (self.kind(), self.trigger);
        let word = kind.word();
        if kind.is_under_traffic() != (self.site == Site::traffic()) {
            let words = FaultKind::named().filter(|(kind, _)| kind.is_under_traffic());
            let words = Vec::from_iter(words.map(|(_, word)| word)).join(", ");
            return Err(format!(
                "the faults of the site `traffic` are {words}; of those, only `kill` can be given at a function too"
            ));
        } else if self.values.len() > 1 {
            return Err("a fault that is not a return value cannot be one of a list".into());
        } else if self.mechanism.is_some()
            || self.under.is_some()
            || self.teardown
            || trigger.after_objects > 0
            || trigger.after_bytes > 0
        {
            return Err(format!(
                "`{word}` takes no `mechanism`, `under`, `teardown`, `after_objects` or `after_bytes`"
            ));
        } else if kind.is_under_traffic() && trigger != Trigger::default() {
            return Err(format!(
                "traffic:{word} fires once, as soon as data flows, so it takes no trigger"
            ));
        } else if kind == FaultKind::Argument {
            self.site.function = crate::plain_verb(&self.site.function);
        }
        Ok(self)
    }

    /// Refuses a workload in which it could never fire.
    pub fn suits(&self, workload: &Spec) -> Result<(), String> {
        if !self.kind().is_under_traffic() || workload.is_program() || workload.has(Quirk::Flows) {
            return Ok(());
        }
        let flowing = crate::workload::all().filter(|one| one.quirks.contains(&Quirk::Flows));
        Err(format!(
            "this fault needs a command, or one of the workloads {}",
            Vec::from_iter(flowing.map(|one| one.name)).join(", ")
        ))
    }

    /// Refuses a wrong argument for a verb that does not exist.
    pub fn check_verb(&self) -> Result<(), String> {
        match self.kind() {
            FaultKind::Argument => crate::verb(&self.site.function).map(drop),
            _ => Ok(()),
        }
    }

    /// What it does.
    pub fn kind(&self) -> FaultKind {
        match self.values.first() {
            Some(Value::Effect(FaultKind::Kill)) if self.site == Site::traffic() => {
                FaultKind::KillUnderTraffic
            }
            Some(Value::Effect(kind)) => *kind,
            _ if self.is_firmware() => FaultKind::Firmware,
            _ => FaultKind::Function,
        }
    }

    /// Whether its site is a function of the kernel, so that it needs the injector's modules.
    pub fn is_in_function(&self) -> bool {
        matches!(
            self.kind().injected_by(),
            InjectedBy::Functions | InjectedBy::Memory
        )
    }

    /// Applies its trigger in user space. The random choices depend on the seed and the site alone.
    pub fn counter(&self, seed: u64) -> TriggerCount {
        TriggerCount::new(self.trigger, self.site.seed(seed))
    }

    /// Whether it is made by the firmware model, and not in a function.
    pub fn is_firmware(&self) -> bool {
        self.site.is_command()
    }

    /// The faults, and after them what it takes to count each one's objects.
    pub fn with_releases(faults: &[Self]) -> Vec<Self> {
        let counting = (0..)
            .zip(faults)
            .filter(|(_, fault)| fault.trigger.after_objects > 0);
        let releases = counting.filter_map(|(index, fault)| {
            let never_returned = vec![Value::Errno(Errno(libc::EIO))];
            Some(Self {
                teardown: true,
                releases: Some(index),
                ..Self::new(
                    operations::destructor(&fault.site)?,
                    never_returned,
                    Trigger::default(),
                )
            })
        });
        faults.iter().cloned().chain(releases).collect()
    }

    /// Whether it tells the kernel something other than that the function failed. Such a fault
    /// leaves the kernel's own records wrong.
    pub fn is_lie(&self) -> bool {
        let lie = |value: &Value| matches!(value, Value::Success | Value::Raw(_));
        self.values.iter().any(lie)
    }

    /// What a real host must allow. A lie, a wrong argument, or a failure in teardown can leave objects for ever.
    pub fn permission(&self) -> Permission {
        if self.is_lie()
            || self.teardown
            || matches!(self.kind(), FaultKind::Argument | FaultKind::Allocations)
        {
            Permission::Wedge
        } else {
            Permission::Change
        }
    }
}

impl FromStr for Fault {
    type Err = String;

    /// Takes `SITE:WHAT[:TRIGGER]`.
    fn from_str(spec: &str) -> Result<Self, String> {
        let mut parts = spec.splitn(3, ':');
        let (Some(site), Some(values)) = (parts.next(), parts.next()) else {
            return Err(
                "a fault is SITE:WHAT[:TRIGGER], as in ib_umem_get:ENOMEM:nth=3, rxe_queue_init:allocation, \
 create_qp:argument, traffic:remove_device or CREATE_QP@firmware:timeout".into(),
            );
        };
        let trigger = parts.next().map(str::parse).transpose()?;
        let site = site.parse()?;
        let values = parse_values_at(&site, values.split(','))?;
        Self {
            source: format!("--fault {spec}"),
            ..Self::new(site, values, trigger.unwrap_or_default())
        }
        .checked()
        .and_then(|fault| fault.check_verb().map(|()| fault))
    }
}

/// The most faults that can be armed together.
pub const MOST_FAULTS: usize = 256;
