//! One measurement of one case.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// Costs are in nanoseconds of the target's clock, which on the instruction clock are instructions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// What each step cost, ascending, with how many steps cost that.
    pub steps: Vec<(u64, u64)>,
    /// Two for a ping-pong, and every message of a bandwidth run.
    pub operations_per_step: u64,
    /// Made just before, and not measured.
    pub warm_up_operations: u64,
    /// From the first thread's start to the last thread's end.
    pub elapsed: u64,
    /// Of each message, or 0 on the control path.
    pub bytes: u64,
}

impl Sample {
    /// Counts how many steps had each cost.
    pub fn tally(mut costs: Vec<u64>) -> Vec<(u64, u64)> {
        costs.sort_unstable();
        let runs = costs.chunk_by(|a, b| a == b);
        runs.map(|run| (run[0], run.len() as u64)).collect()
    }

    /// Two measurements of one case, as one.
    pub fn followed_by(self, mut next: Self) -> Self {
        next.steps.extend(self.steps);
        next.steps.sort_unstable();
        next.warm_up_operations += self.warm_up_operations;
        next.elapsed += self.elapsed;
        next
    }

    fn step_count(&self) -> u64 {
        self.steps.iter().map(|(_, count)| count).sum()
    }

    /// How many operations were measured.
    pub fn operations(&self) -> u64 {
        self.step_count() * self.operations_per_step
    }

    /// The exact median cost of one operation. A histogram would round it.
    pub fn median(&self) -> f64 {
        let (half, mut seen) = (self.step_count().div_ceil(2), 0);
        let middle = self.steps.iter().find(|(_, count)| {
            seen += count;
            seen >= half
        });
        middle.map_or(f64::NAN, |(cost, _)| *cost as f64) / self.operations_per_step as f64
    }

    /// Adds each step's cost for one operation to a histogram.
    pub fn record_into(&self, histogram: &mut Histogram<u64>) {
        for &(cost, count) in &self.steps {
            let each = cost / self.operations_per_step.max(1);
            // A histogram that resizes itself takes any cost that a clock can give.
            let _ = histogram.record_n(each, count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_exact_and_per_operation() {
        let sample = Sample {
            steps: Sample::tally(vec![9_000_000, 132_003, 132_001, 132_001, 132_005]),
            operations_per_step: 2,
            ..Sample::default()
        };
        assert_eq!((sample.median(), sample.operations()), (66_001.5, 10));
    }

    #[test]
    fn parts_have_the_median_of_all_their_steps() {
        let part = |costs: [u64; 3]| Sample {
            steps: Sample::tally(costs.into()),
            operations_per_step: 1,
            elapsed: costs.iter().sum(),
            ..Sample::default()
        };
        let parts = [[7, 8, 9], [1, 2, 7], [3, 4, 30]].map(part);
        let whole = parts
            .into_iter()
            .fold(Sample::default(), Sample::followed_by);
        assert_eq!(
            (whole.median(), whole.operations(), whole.elapsed),
            (7.0, 9, 71)
        );
    }
}
