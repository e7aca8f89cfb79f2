//! The names of the gate's measures and abilities, and their figures as text.

use crate::{
    result::{Ability, GateCheck, Measure, Unit},
    text::signed_percent,
};

impl Measure {
    /// What a report calls it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Median => "median",
            Self::Mean => "mean",
            Self::Tail => "p99.5",
            Self::OwnCost => "own cost",
            Self::Bpf => "BPF time",
            Self::LoadCpu => "CPU under load",
            Self::LoadFirmware => "firmware commands under load",
            Self::StartCpu => "CPU to start",
            Self::IdleCpu => "CPU while idle",
            Self::Memory => "memory with maps",
            Self::PeakMemory => "peak resident memory",
            Self::StartFirmware => "firmware commands to start",
            Self::IdleFirmware => "firmware commands while idle",
        }
    }

    /// What [`Self::figure`] counts.
    pub fn unit(self, clock: Unit) -> String {
        match self {
            Self::Memory | Self::PeakMemory => "MiB".into(),
            Self::StartCpu => format!("million {clock}"),
            Self::IdleCpu => format!("{clock} a second"),
            Self::LoadCpu => format!("{clock} for each operation"),
            Self::LoadFirmware => "for each operation".into(),
            Self::StartFirmware => "in all".into(),
            Self::IdleFirmware => "a second".into(),
            _ => clock.to_string(),
        }
    }

    /// A value of it, in its [`Self::unit`].
    pub fn figure(self, value: f64) -> String {
        match self {
            Self::Memory | Self::PeakMemory => format!("{:.1}", value / f64::from(1 << 20)),
            Self::StartCpu => format!("{:.0}", value / 1e6),
            Self::LoadFirmware | Self::IdleFirmware => format!("{value:.2}"),
            _ => format!("{value:.0}"),
        }
    }
}

impl GateCheck {
    /// The rise as a share of the baseline, unless that is zero.
    pub fn share(&self) -> Option<f64> {
        (self.baseline > 0.0).then(|| self.candidate / self.baseline - 1.0)
    }

    /// As in "median from 9145 to 9289 instructions (+1.57%, limit 9236)".
    pub fn describe(&self, clock: Unit) -> String {
        let measure = self.measure;
        let [from, to, limit] = [self.baseline, self.candidate, self.baseline + self.allowed]
            .map(|value| measure.figure(value));
        let mut remarks = Vec::from_iter(self.share().map(signed_percent));
        if measure == Measure::Mean {
            remarks.push(format!(
                "throughput {}",
                signed_percent(self.baseline / self.candidate - 1.0)
            ));
        }
        remarks.push(format!("limit {limit}"));
        format!(
            "{} from {from} to {to} {} ({})",
            measure.label(),
            measure.unit(clock),
            remarks.join(", ")
        )
    }
}

impl Ability {
    /// What a report calls it.
    pub fn label(self) -> &'static str {
        match self {
            Self::Failure => "failures reported",
            Self::Origin => "exact origins",
            Self::Cause => "right causes",
        }
    }
}

/// The first few of a list, and how many more there are.
pub(super) fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 4;
    match names.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
