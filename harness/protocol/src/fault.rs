//! A fault: a site, the value that it returns instead of running, and a trigger.

use std::str::FromStr;

use rdmatrace_model::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::{
    error::Result,
    mechanism::Mechanism,
    operations,
    permission::Permission,
    site::Site,
    trigger::{Trigger, TriggerCount},
    value::{Value, parse_values_at},
};

/// A function that is made to return a value without running, in the calls that a trigger picks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub site: Site,
    /// Each firing draws one.
    pub values: Vec<Value>,
    pub trigger: Trigger,
    /// Absent unless forced.
    pub mechanism: Option<Mechanism>,
    /// It also fires while a process closes its device or exits.
    pub teardown: bool,
    /// It fires only in calls that this function makes, directly or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<Site>,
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

    /// What a real host must allow. A lie, or a failure in teardown, can leave objects for ever.
    pub fn permission(&self) -> Permission {
        if self.is_lie() || self.teardown {
            Permission::Wedge
        } else {
            Permission::Change
        }
    }
}

impl FromStr for Fault {
    type Err = String;

    /// Takes `FUNCTION:ERRNO[:TRIGGER]` or `OPCODE@firmware:STATUS[/SYNDROME][:TRIGGER]`.
    fn from_str(spec: &str) -> Result<Self, String> {
        let mut parts = spec.splitn(3, ':');
        let (Some(site), Some(values)) = (parts.next(), parts.next()) else {
            return Err(
                "a fault is FUNCTION:ERRNO[:TRIGGER], as in ib_umem_get:ENOMEM:nth=3, or \
                 OPCODE@firmware:STATUS[/SYNDROME][:TRIGGER]"
                    .into(),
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
    }
}

/// The most faults that can be armed together.
pub const MOST_FAULTS: usize = 256;
