//! How far each measure may rise.

use crate::result::{Measure, Unit};

/// Each is a share of the baseline's figure.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// The rise allowed in an operation's median and mean, the untraced part included.
    pub operation: f64,
    /// The rise allowed in an operation's tail, the untraced part included.
    pub tail: f64,
    /// The rise allowed in the tracer's own part of an operation.
    pub own_cost: f64,
    /// For the CPU, the memory and the firmware commands of the tracer's processes.
    pub footprint: f64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            operation: 0.01,
            tail: 0.2,
            own_cost: 0.1,
            footprint: 0.2,
        }
    }
}

/// What decides how small a rise can be told from noise.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub unit: Unit,
    /// The operation's figure under the baseline, the untraced part included.
    pub whole: f64,
    pub makes_queues: bool,
    /// The level is from another boot than the reading.
    pub is_across_boots: bool,
    /// The operations in one part of a sample.
    pub operations: f64,
    /// The candidate's, in a second.
    pub idle_cpu: f64,
}

impl Scale {
    pub(super) fn of_tracer(unit: Unit) -> Self {
        Self {
            unit,
            whole: 0.0,
            makes_queues: false,
            is_across_boots: false,
            operations: 1.0,
            idle_cpu: 0.0,
        }
    }
}

impl Thresholds {
    /// The rise that `measure` may have over `level`. It is never less than what can be measured.
    pub(super) fn allowed(&self, measure: Measure, level: f64, scale: Scale) -> f64 {
        use Measure::*;
        let own = |least: f64| least.max(self.own_cost * level);
        let footprint = |least: f64| least.max(self.footprint * level);
        match measure {
            // A kprobe is found in a table that is hashed by address, and modules move between boots.
            Median | Mean if scale.is_across_boots => {
                (self.operation * scale.whole).max(0.08 * level)
            }
            Median | Mean => self.operation * scale.whole,
            Tail => self.tail * scale.whole,
            // A queue's cost depends on the kernel's tree of vmalloc areas, which each tracer changes.
            OwnCost if scale.makes_queues => own(0.01 * scale.whole),
            OwnCost => own(0.0025 * scale.whole),
            Bpf => own(25.0),
            // A tracer's periodic work falls into one part of a sample, and not into the next.
            LoadCpu => footprint((1e5 + 2.0 * scale.idle_cpu) / scale.operations),
            LoadFirmware => footprint(0.05 + 5.0 / scale.operations),
            StartCpu => footprint(5e7),
            IdleCpu if scale.unit == Unit::Nanoseconds => footprint(1e6),
            IdleCpu => footprint(1e5),
            Memory | PeakMemory => footprint(f64::from(2 << 20)),
            StartFirmware => footprint(5.0),
            IdleFirmware => footprint(0.1),
        }
    }
}
