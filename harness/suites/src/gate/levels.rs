//! All that a candidate is held to: one tracer's costs and abilities.

use std::collections::BTreeMap;

use rdmalab_protocol::overhead::{Case, Hooks};

use super::{
    abilities::{self, Abilities},
    readings::{Readings, median},
};
use crate::{overhead::summary::Observed, result::Measure};

/// The measures of one operation that have a level. The tracer's own cost shares the median's.
pub(super) const OF_OPERATION: [Measure; 6] = {
    use Measure::*;
    [Median, Mean, Tail, Bpf, LoadCpu, LoadFirmware]
};

pub(super) const OF_TRACER: [Measure; 6] = {
    use Measure::*;
    [
        StartCpu,
        IdleCpu,
        Memory,
        PeakMemory,
        StartFirmware,
        IdleFirmware,
    ]
};

/// What has no level is not judged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Levels {
    pub tracer: BTreeMap<Measure, f64>,
    /// What the tracer adds to one operation.
    pub added: BTreeMap<(Measure, Case), f64>,
    /// They say where a rise is, and are not judged.
    pub hooks: BTreeMap<Case, Hooks>,
    pub abilities: Abilities,
}

impl Levels {
    /// Those that `tracer` showed, rounded as a budget has them.
    pub fn measured(observed: Observed, tracer: &str, cases: &[Case]) -> Self {
        let readings = Readings { observed, tracer };
        let mut levels = Self {
            abilities: abilities::shown(readings),
            ..Self::default()
        };
        levels
            .abilities
            .retain(|_, abilities| !abilities.is_empty());
        for measure in OF_TRACER {
            let level = median(&readings.of_tracer(measure));
            levels
                .tracer
                .extend(level.map(|level| (measure, rounded(measure, level))));
        }
        for &case in cases {
            for measure in OF_OPERATION {
                let level = median(&readings.added(case, measure));
                levels
                    .added
                    .extend(level.map(|level| ((measure, case), rounded(measure, level))));
            }
            if let Some(mut hooks) = readings.hooks(case).next().map(|(_, hooks)| hooks.clone()) {
                for (figures, parts) in [(&mut hooks.programs, 1.0), (&mut hooks.kprobes, 100.0)] {
                    figures
                        .values_mut()
                        .for_each(|figure| *figure = (*figure * parts).round() / parts);
                    figures.retain(|_, figure| *figure > 0.0);
                }
                levels.hooks.insert(case, hooks);
            }
        }
        levels
    }

    /// The workloads that have a level.
    pub fn cases(&self) -> Vec<Case> {
        let medians = self.added.keys().filter(|key| key.0 == Measure::Median);
        medians.map(|key| key.1).collect()
    }
}

/// Firmware commands come to fractions. Noise can put a level below zero, which no tracer could meet.
fn rounded(measure: Measure, level: f64) -> f64 {
    let parts = match measure {
        Measure::LoadFirmware | Measure::IdleFirmware => 100.0,
        _ => 1.0,
    };
    if level > 0.0 {
        (level * parts).round() / parts
    } else {
        0.0
    }
}
