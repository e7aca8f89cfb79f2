//! What to measure: an operation and its parameters, named like `write_bw/4KiB/qps=4`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::sample::STEPS_FOR_TAIL;
use crate::{
    environment::Clock,
    error::Result,
    size::Size,
    verb::plain_verb,
    words::{did_you_mean, within},
    workload::{Control, OPERATIONS, Operation, Verb},
};

/// perftest's, as are the default sizes.
const DEFAULT_DEPTH: u32 = 128;
/// How long a measurement at a fixed rate lasts, at most, unless its iterations are given.
const PACED_SECONDS: u32 = 5;

impl Operation {
    /// The operation's name on the command line.
    pub fn name(self) -> &'static str {
        let entry = OPERATIONS.iter().find(|(_, operation)| *operation == self);
        entry.expect("the table lists every operation").0
    }
}

/// A parameter that differs from its default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    Size(Size),
    Datagram(bool),
    Depth(u32),
    Qps(u32),
    Threads(u32),
    /// Operations a second.
    Rate(u32),
}

/// An operation with its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Case {
    pub operation: Operation,
    pub size: Size,
    pub datagram: bool,
    pub depth: u32,
    pub qps: u32,
    pub threads: u32,
    pub rate: Option<u32>,
}

impl Case {
    /// The operation with its default parameters.
    pub fn new(operation: Operation) -> Self {
        Self {
            operation,
            size: Size(match operation {
                Operation::Latency(Verb::Atomic) | Operation::Bandwidth(Verb::Atomic) => 8,
                Operation::Latency(_) => 2,
                _ => 64 << 10,
            }),
            datagram: false,
            depth: DEFAULT_DEPTH,
            qps: 1,
            threads: 1,
            rate: None,
        }
    }

    /// Whether the operation has this parameter.
    pub fn takes(&self, parameter: Parameter) -> bool {
        use Operation::{Bandwidth, Latency};
        match (parameter, self.operation) {
            (Parameter::Size(_), Operation::Control(which)) => which == Control::RegMr,
            (Parameter::Size(_), Latency(verb) | Bandwidth(verb)) => verb != Verb::Atomic,
            (Parameter::Datagram(_), Latency(verb) | Bandwidth(verb)) => verb == Verb::Send,
            (Parameter::Datagram(_), _) => false,
            (Parameter::Depth(_) | Parameter::Qps(_), _) => self.is_bandwidth(),
            (Parameter::Rate(_), _) => !self.is_bandwidth(),
            (Parameter::Threads(_), _) => true,
        }
    }

    /// Sets a parameter, or says why it cannot be set.
    pub fn with(mut self, parameter: Parameter) -> Result<Self, String> {
        if !self.takes(parameter) {
            return Err(format!(
                "{} does not take {parameter}",
                self.operation.name()
            ));
        }
        match parameter {
            Parameter::Size(size) => self.size = within("a size", size, Size(1)..=Size(1 << 30))?,
            Parameter::Datagram(datagram) => self.datagram = datagram,
            Parameter::Depth(depth) => self.depth = within("depth", depth, 1..=8192)?,
            Parameter::Qps(qps) => self.qps = within("qps", qps, 1..=1024)?,
            Parameter::Threads(threads) => self.threads = within("threads", threads, 1..=256)?,
            Parameter::Rate(rate) => self.rate = Some(within("rate", rate, 1..=1_000_000_000)?),
        }
        Ok(self)
    }

    /// Whether it times whole runs, and not single operations.
    pub fn is_bandwidth(&self) -> bool {
        matches!(self.operation, Operation::Bandwidth(_))
    }

    /// The bytes that it keeps registered, at most.
    pub fn memory(&self) -> usize {
        let buffers = match self.operation {
            Operation::Control(_) => 1,
            _ => 2 * self.qps as usize,
        };
        self.size.0 * buffers * self.threads as usize
    }

    /// Whether each operation creates an object.
    pub fn makes_objects(&self) -> bool {
        use Control::{AllocMw, AllocPd, CreateAh, CreateCompChannel, OpenDevice, RegMr};
        self.makes_queues()
            || matches!(
                self.operation,
                Operation::Control(
                    RegMr | AllocPd | CreateAh | AllocMw | CreateCompChannel | OpenDevice
                )
            )
    }

    /// Whether each operation creates a queue.
    pub fn makes_queues(&self) -> bool {
        use Control::{CmConnect, CreateCq, CreateQp, CreateSrq, QpBringUp, ResizeCq};
        matches!(
            self.operation,
            Operation::Control(CreateQp | CreateCq | CreateSrq | QpBringUp | ResizeCq | CmConnect)
        )
    }

    /// For each thread and QP, in one round. On the instruction clock they are just enough for the
    /// tail, because the guest is emulated.
    pub fn default_iterations(&self, clock: Clock) -> u32 {
        let (few, many, bytes) = match self.operation {
            Operation::Control(Control::OpenDevice | Control::CmConnect) => {
                (STEPS_FOR_TAIL, STEPS_FOR_TAIL, usize::MAX)
            }
            Operation::Control(Control::RegMr) => (STEPS_FOR_TAIL, 5000, 64 << 20),
            Operation::Control(_) => (STEPS_FOR_TAIL, 5000, usize::MAX),
            Operation::Latency(_) => (STEPS_FOR_TAIL, 1000, 4 << 20),
            Operation::Bandwidth(_) => (256 / self.qps.min(16), 5000, 2 << 20),
        };
        let (count, bytes) = match clock {
            Clock::Instructions => (few, bytes),
            Clock::Wall => (many, bytes.saturating_mul(32)),
        };
        let paced = self
            .rate
            .map_or(count, |rate| rate.saturating_mul(PACED_SECONDS));
        (bytes / self.size.0).clamp(3, count.min(paced) as usize) as u32
    }

    fn parameters(&self) -> impl Iterator<Item = Parameter> {
        let default = Self::new(self.operation);
        [
            (self.size != default.size).then_some(Parameter::Size(self.size)),
            self.datagram.then_some(Parameter::Datagram(true)),
            (self.depth != default.depth).then_some(Parameter::Depth(self.depth)),
            (self.qps != default.qps).then_some(Parameter::Qps(self.qps)),
            (self.threads != default.threads).then_some(Parameter::Threads(self.threads)),
            self.rate.map(Parameter::Rate),
        ]
        .into_iter()
        .flatten()
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => write!(f, "{size}"),
            Self::Datagram(datagram) => f.write_str(if *datagram { "ud" } else { "rc" }),
            Self::Depth(depth) => write!(f, "depth={depth}"),
            Self::Qps(qps) => write!(f, "qps={qps}"),
            Self::Threads(threads) => write!(f, "threads={threads}"),
            Self::Rate(rate) => write!(f, "rate={rate}"),
        }
    }
}

impl FromStr for Parameter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |digits: &str| {
            (digits.parse()).map_err(|_| format!("{digits:?} in {text:?} is not a whole number"))
        };
        match text.to_ascii_lowercase().split_once('=') {
            Some(("depth", value)) => number(value).map(Self::Depth),
            Some(("qps", value)) => number(value).map(Self::Qps),
            Some(("threads", value)) => number(value).map(Self::Threads),
            Some(("rate", value)) => number(value).map(Self::Rate),
            None if text.eq_ignore_ascii_case("ud") => Ok(Self::Datagram(true)),
            None if text.eq_ignore_ascii_case("rc") => Ok(Self::Datagram(false)),
            None if text.starts_with(|c: char| c.is_ascii_digit()) => text.parse().map(Self::Size),
            _ => Err(format!(
                "{text:?} is not a size, rc, ud, depth=N, qps=N, threads=N or rate=N"
            )),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.operation.name())?;
        self.parameters().try_for_each(|p| write!(f, "/{p}"))
    }
}

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split('/');
        let typed = parts.next().unwrap_or_default();
        // perftest's programs are named ib_write_bw and so on.
        let name = plain_verb(typed);
        let name = name.strip_prefix("ib_").unwrap_or(&name);
        let Some((_, operation)) = OPERATIONS.into_iter().find(|(known, _)| *known == name) else {
            let names = OPERATIONS.map(|(known, _)| known);
            let hint = match did_you_mean(name, names) {
                none if none.is_empty() => format!("; there are {}", names.join(", ")),
                hint => hint,
            };
            return Err(format!("unknown workload `{typed}`{hint}"));
        };
        parts.try_fold(Self::new(operation), |case, part| case.with(part.parse()?))
    }
}

crate::text::stored_as_text!(Case);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_show_only_what_differs_from_the_default() {
        for (written, name) in [
            ("reg_mr/64K", "reg_mr"),
            ("IBV_REG_MR_IOVA2/64 KiB", "reg_mr"),
            ("ib_write_bw/65536", "write_bw"),
            ("reg_mr/1073741824", "reg_mr/1GiB"),
            ("send_bw/qps=4/UD/depth=128/512", "send_bw/512B/ud/qps=4"),
            ("read_lat/rate=100/threads=2", "read_lat/threads=2/rate=100"),
        ] {
            let case: Case = written.parse().unwrap();
            assert_eq!(case.to_string(), name);
            assert_eq!(name.parse(), Ok(case));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (written, complaint) in [
            ("reg_rm", "did you mean `reg_mr`?"),
            ("alloc_pd/4KiB", "alloc_pd does not take 4KiB"),
            ("write_bw/ud", "does not take ud"),
            ("write_bw/rate=5", "does not take rate=5"),
            ("write_bw/depth=0", "depth must be from 1 to 8192, not 0"),
            ("reg_mr/2GiB", "must be from 1B to 1GiB"),
            ("reg_mr/", "is not a size"),
        ] {
            let error = written.parse::<Case>().unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
