//! One measurement of one case.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// With so many, three chance events leave the tail alone, and a cost on one step in a hundred does not.
pub const STEPS_FOR_TAIL: u32 = 600;

/// Costs are in nanoseconds of the target's clock, which on the instruction clock are instructions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// What each step cost, ascending, with how many steps cost that.
    pub steps: Vec<(u64, u64)>,
    /// Two for a ping-pong, and every message of a bandwidth run.
    pub operations_per_step: u64,
    /// The operations that were made just before, and not measured.
    pub warm_up_operations: u64,
    /// The time from the first thread's start to the last thread's end.
    pub elapsed: u64,
    /// The size of each message, or 0 on the control path.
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

    /// How many steps were timed.
    pub fn step_count(&self) -> u64 {
        self.steps.iter().map(|(_, count)| count).sum()
    }

    /// How many operations were measured.
    pub fn operations(&self) -> u64 {
        self.step_count() * self.operations_per_step
    }

    /// The exact median cost of one operation. A histogram would round it.
    pub fn median(&self) -> f64 {
        self.ranked(self.step_count().div_ceil(2))
    }

    /// The median as the gate estimates it: the mean of the middle half of the steps. Where about half
    /// take the allocator's slow path, the exact median jumps by 1% from one round to the next.
    pub fn steady_median(&self) -> f64 {
        let all = self.step_count() as f64;
        let (mut seen, mut total) = (0.0, 0.0);
        for &(cost, count) in &self.steps {
            let [from, to] =
                [seen, seen + count as f64].map(|rank: f64| rank.clamp(all / 4.0, all * 3.0 / 4.0));
            (seen, total) = (seen + count as f64, total + (to - from) * cost as f64);
        }
        total / (all / 2.0) / self.operations_per_step as f64
    }

    /// The mean cost of one operation, which for one thread is the inverse of its throughput.
    pub fn mean(&self) -> f64 {
        let costs = self.steps.iter();
        let total: f64 = costs.map(|&(cost, count)| cost as f64 * count as f64).sum();
        total / self.operations() as f64
    }

    /// The 99.5th percentile, if there are enough steps for it. A cost on one step in a hundred
    /// moves it, and would just miss the 99th.
    pub fn tail(&self) -> Option<f64> {
        let steps = self.step_count();
        (steps >= STEPS_FOR_TAIL.into()).then(|| self.ranked(steps - steps / 200))
    }

    /// The cost of one operation in the step of this rank, from 1 for the cheapest.
    fn ranked(&self, rank: u64) -> f64 {
        let mut seen = 0;
        let found = self.steps.iter().find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        found.map_or(f64::NAN, |(cost, _)| *cost as f64) / self.operations_per_step as f64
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
    fn one_slow_step_in_a_hundred_moves_the_mean_and_the_tail() {
        let sample = |usual, slow| Sample {
            steps: vec![(1000, usual), (5000, slow)],
            operations_per_step: 1,
            ..Sample::default()
        };
        let rare = sample(594, 6);
        assert_eq!(
            (rare.median(), rare.mean(), rare.tail()),
            (1000.0, 1040.0, Some(5000.0))
        );
        assert_eq!(sample(597, 3).tail(), Some(1000.0));
        assert_eq!(sample(99, 1).tail(), None);
    }

    #[test]
    fn the_steady_median_ignores_the_ends_and_does_not_jump() {
        let median = |fast, slow| {
            let steps = vec![(1, 10), (1000, fast), (1200, slow), (90_000, 10)];
            Sample {
                steps,
                operations_per_step: 1,
                ..Sample::default()
            }
            .steady_median()
        };
        assert_eq!(
            [median(80, 0), median(41, 39), median(39, 41)],
            [1000.0, 1096.0, 1104.0]
        );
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
