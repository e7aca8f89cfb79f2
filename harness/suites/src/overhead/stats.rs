//! Intervals for paired rounds, and the sequential test that the gate makes of them.

use rdmalab_protocol::Verdict;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The share of rounds that is set aside at each end. From five rounds on, one freak round no
/// longer matters.
const TRIM: f64 = 0.2;

/// An estimate, and its confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

/// The median, or NaN if there is no value.
pub fn median(values: &[f64]) -> f64 {
    let values = sorted(values);
    match values.len() {
        0 => f64::NAN,
        count => (values[(count - 1) / 2] + values[count / 2]) / 2.0,
    }
}

/// The trimmed mean, with Tukey and McLaughlin's interval, which misses with probability `risk`.
/// There is none for fewer than two values.
///
/// Rounds on the instruction clock often agree exactly. Their spread is then taken to be that of
/// rounding to `resolution`, not zero.
pub fn interval(values: &[f64], risk: f64, resolution: f64) -> Option<Interval> {
    let values = sorted(values);
    let cut = (values.len() as f64 * TRIM) as usize;
    let kept = &values[cut..values.len() - cut];
    let [least, .., most] = *kept else {
        return None;
    };
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let winsorised: Vec<f64> = values.iter().map(|v| v.max(least).min(most)).collect();
    let centre = mean(&winsorised);
    let squares: f64 = winsorised.iter().map(|v| (v - centre).powi(2)).sum();
    let freedom = (kept.len() - 1) as f64;
    let variance = (squares / freedom).max(resolution.powi(2) / 12.0);
    let quantile = StudentsT::new(0.0, 1.0, freedom)
        .ok()?
        .inverse_cdf(1.0 - risk / 2.0);
    let (estimate, margin) = (mean(kept), quantile * (variance / kept.len() as f64).sqrt());
    Some(Interval {
        estimate,
        low: estimate - margin,
        high: estimate + margin,
    })
}

/// Decides after each round whether one of a gate's costs is within a threshold.
///
/// A gate fails if any check does, so its checks share the risk of a wrong failure. It passes only
/// if all do, so a wrong pass needs the one check that should fail to pass, and each has that risk whole.
#[derive(Clone, Copy, Debug)]
pub struct SequentialTest {
    pub threshold: f64,
    /// How many checks the gate has.
    pub checks: usize,
}

impl SequentialTest {
    /// For the gate as a whole, the chance of a wrong pass, and that of a wrong failure.
    pub const RISK: f64 = 0.05;
    /// Two rounds agree by chance too often to be believed.
    pub const FIRST_LOOK: usize = 3;

    /// Look k spends 1/(k(k+1)) of the risk, which sums to no more than all of it. Only one end of an
    /// interval can give a wrong verdict, so the interval's own risk could be twice that. A fifth is
    /// kept back for noise that is not normal.
    fn risk_at(rounds: usize) -> f64 {
        let look = (rounds + 1 - Self::FIRST_LOOK) as f64;
        1.6 * Self::RISK / (look * (look + 1.0))
    }

    /// The first look at which an interval clears the threshold decides. Otherwise the last
    /// interval is given, as inconclusive.
    pub fn decide(&self, rises: &[f64], resolution: f64) -> (Verdict, Option<Interval>) {
        let mut last = None;
        for rounds in Self::FIRST_LOOK..=rises.len() {
            let (seen, risk) = (&rises[..rounds], Self::risk_at(rounds));
            last = interval(seen, risk, resolution);
            let wide = interval(seen, risk / self.checks as f64, resolution);
            if last.is_some_and(|found| found.high < self.threshold) {
                return (Verdict::Pass, last);
            } else if wide.is_some_and(|found| found.low > self.threshold) {
                return (Verdict::Fail, wide);
            }
        }
        (Verdict::Inconclusive, last)
    }
}
