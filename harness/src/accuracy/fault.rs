//! A fault: a site, the value that it returns instead of running, and a trigger.

use std::{fmt, str::FromStr};

use rdmalab_bpf::inject::{MAX_VALUES, Rule};
use rdmatrace::{code::plain_name, errno::Errno};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Trigger, operations};
use crate::{agent::host::Licence, input::did_you_mean};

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

    /// Refuses a trigger that does not suit the site.
    pub fn checked(self) -> Result<Self, String> {
        if self.trigger.after_objects > 0 && operations::destructor(&self.site).is_none() {
            return Err(format!(
                "`after_objects` needs a driver's operation that makes objects, such as rxe_create_qp or \
                 rxe_reg_user_mr; at {}, `after` counts calls",
                self.site
            ));
        }
        Ok(self)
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
    pub fn licence(&self) -> Licence {
        if self.is_lie() || self.teardown {
            Licence::Wedge
        } else {
            Licence::Change
        }
    }

    /// The fault as the injector's program takes it. Its random choices depend on the seed and the
    /// site alone, so that a trial replays alike without the rest of its run.
    pub fn rule(&self, seed: u64) -> Rule {
        let values: Vec<_> = self.values.iter().map(|value| value.bits()).collect();
        Rule {
            after: self.trigger.after,
            every: self.trigger.every,
            threshold: (self.trigger.probability * u64::MAX as f64) as u64,
            times: self.trigger.times.unwrap_or(u64::MAX),
            teardown: self.teardown.into(),
            objects: self.trigger.after_objects.into(),
            pinned_pages: self
                .trigger
                .after_bytes
                .div_ceil(rdmalab_verbs::page_size() as u64),
            releases: self.releases.map_or(0, |index| u64::from(index) + 1),
            ..Rule::new(&values, self.site.seed(seed))
        }
    }
}

impl FromStr for Fault {
    type Err = String;

    /// Takes `FUNCTION:ERRNO[:TRIGGER]`.
    fn from_str(spec: &str) -> Result<Self, String> {
        let mut parts = spec.splitn(3, ':');
        let (Some(site), Some(values)) = (parts.next(), parts.next()) else {
            return Err(
                "a fault is FUNCTION:ERRNO[:TRIGGER], as in ib_umem_get:ENOMEM:nth=3".into(),
            );
        };
        let trigger = parts.next().map(str::parse).transpose()?;
        Self {
            source: format!("--fault {spec}"),
            ..Self::new(
                site.parse()?,
                parse_values(values.split(','))?,
                trigger.unwrap_or_default(),
            )
        }
        .checked()
    }
}

pub(super) fn parse_values<'a>(words: impl Iterator<Item = &'a str>) -> Result<Vec<Value>, String> {
    let values = words.map(str::parse).collect::<Result<Vec<_>, _>>()?;
    match values.len() {
        1..=MAX_VALUES => Ok(values),
        count => Err(format!(
            "a fault takes 1 to {MAX_VALUES} values, not {count}"
        )),
    }
}

/// A kernel function: `NAME`, or `NAME@MODULE` where several modules have one of that name.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Site {
    /// Without a compiler's suffix.
    pub function: String,
    pub module: Option<String>,
}

impl Site {
    /// A random number of this site's own.
    pub fn seed(&self, seed: u64) -> u64 {
        let stir = |seed: u64, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..);
        self.function.bytes().fold(seed, stir)
    }
}

impl FromStr for Site {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (function, module) = match text.trim().split_once('@') {
            Some((function, module)) => (function, Some(module.replace('-', "_"))),
            None => (text.trim(), None),
        };
        let function = plain_name(function);
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        if !is_name(function) || !module.as_deref().is_none_or(is_name) {
            return Err(format!("{text:?} is not the name of a kernel function"));
        }
        let function = function.to_owned();
        Ok(Self { function, module })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        self.module.iter().try_for_each(|name| write!(f, "@{name}"))
    }
}

/// What a site returns when its fault fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Value {
    /// Negated, or as an `ERR_PTR`.
    Errno(Errno),
    Null,
    False,
    /// Zero from a function that has done nothing.
    Success,
    /// A status that is neither success nor an errno.
    Raw(i64),
}

impl Value {
    /// The contents of the return register.
    pub fn bits(self) -> i64 {
        match self {
            Self::Errno(errno) => -i64::from(errno.0),
            Self::Null | Self::False | Self::Success => 0,
            Self::Raw(number) => number,
        }
    }
}

const WORDS: [(&str, Value); 3] = [
    ("null", Value::Null),
    ("false", Value::False),
    ("success", Value::Success),
];

impl FromStr for Value {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some((_, value)) = WORDS.iter().find(|w| w.0.eq_ignore_ascii_case(text)) {
            return Ok(*value);
        }
        if let Some(number) = text.strip_prefix("raw=") {
            return match number.trim().parse() {
                Ok(0) => Err("write `success`, `null` or `false` for zero".into()),
                Ok(number) => Ok(Errno::from_return(number).map_or(Self::Raw(number), Self::Errno)),
                Err(_) => Err("`raw` needs a whole number, as in `raw=7`".into()),
            };
        }
        parse_errno(text).map(Self::Errno)
    }
}

pub(super) fn parse_errno(text: &str) -> Result<Errno, String> {
    text.parse().map_err(|_| {
        let hint = match text.parse::<i64>() {
            Ok(0) => "; a fault that returns zero is `success`, `null` or `false`".into(),
            Ok(_) => format!("; a fault that returns this status is `raw={text}`"),
            Err(_) => {
                let names = Errno::named().map(|errno| errno.to_string());
                did_you_mean(text, names.chain(WORDS.map(|(word, _)| word.into())))
            }
        };
        format!("unknown errno `{text}`{hint}")
    })
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Errno(errno) => errno.fmt(f),
            Self::Null => f.write_str("null"),
            Self::False => f.write_str("false"),
            Self::Success => f.write_str("success"),
            Self::Raw(number) => write!(f, "raw={number}"),
        }
    }
}

macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}
stored_as_text!(Site, Value, Trigger);

/// How a site is made to return early.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Mechanism {
    /// `bpf_override_return`, from a kprobe.
    Override,
    FmodRet,
}

/// Where a site lies, as seen from the driver.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Driver,
    CalledByDriver,
    Core,
}
