//! The gate's statistics keep their promised error rates on synthetic noise.

use proptest::{prelude::*, test_runner::RngSeed};
use rdmalab_protocol::Verdict;
use rdmalab_suites::overhead::stats::{SequentialTest, interval};

const THRESHOLD: f64 = 0.01;
const RESOLUTION: f64 = 1e-4;
const MOST_ROUNDS: usize = 10;
const TRIALS: u32 = 200;

#[derive(Clone, Copy, Debug)]
enum Shape {
    Normal,
    HeavyTailed,
    /// One measurement in 20 is slower by 30 deviations, as when a neighbour takes the CPU.
    Spiky,
    /// Whole steps, and mostly none, as on the instruction clock.
    Stepped,
}

struct Noise {
    shape: Shape,
    scale: f64,
    random: fastrand::Rng,
}

impl Noise {
    fn measurement(&mut self) -> f64 {
        let mut uniform = || 1.0 - self.random.f64();
        let normal = (-2.0 * uniform().ln()).sqrt() * (std::f64::consts::TAU * uniform()).cos();
        match self.shape {
            Shape::Normal => normal * self.scale,
            Shape::HeavyTailed => normal / uniform().powf(0.4) * self.scale,
            Shape::Spiky => (normal + if uniform() < 0.05 { 30.0 } else { 0.0 }) * self.scale,
            Shape::Stepped => (normal / 3.0).round() * self.scale,
        }
    }

    /// Each round's difference of two noisy measurements.
    fn shares(&mut self, truth: f64, rounds: usize) -> Vec<f64> {
        (0..rounds)
            .map(|_| truth + self.measurement() - self.measurement())
            .collect()
    }

    /// How often a gate whose rows truly change by `truths` ends in `verdict`.
    fn rate_of(&mut self, verdict: Verdict, truths: &[f64]) -> f64 {
        let test = SequentialTest {
            threshold: THRESHOLD,
            checks: truths.len(),
        };
        let mut gate = || {
            let row = |truth: &f64| test.decide(&self.shares(*truth, MOST_ROUNDS), RESOLUTION).0;
            truths.iter().map(row).max()
        };
        (0..TRIALS).filter(|_| gate() == Some(verdict)).count() as f64 / f64::from(TRIALS)
    }
}

impl std::fmt::Debug for Noise {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} noise of {}", self.shape, self.scale)
    }
}

fn noise(scale: std::ops::Range<f64>) -> impl Strategy<Value = Noise> {
    let shapes = [
        Shape::Normal,
        Shape::HeavyTailed,
        Shape::Spiky,
        Shape::Stepped,
    ];
    (prop::sample::select(shapes.to_vec()), scale, any::<u64>()).prop_map(|(shape, scale, seed)| {
        Noise {
            shape,
            scale,
            random: fastrand::Rng::with_seed(seed),
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    /// The worst case: every row sits on the threshold, and is looked at after every round.
    #[test]
    fn neither_verdict_is_wrong_more_often_than_the_risk(
        mut noise in noise(0.0001..0.05),
        rows in 1..6usize,
    ) {
        let false_fails = noise.rate_of(Verdict::Fail, &vec![THRESHOLD; rows]);
        prop_assert!(false_fails <= SequentialTest::RISK, "{false_fails}");
        let mut truths = vec![-1.0; rows];
        truths[0] = THRESHOLD;
        let false_passes = noise.rate_of(Verdict::Pass, &truths);
        prop_assert!(false_passes <= SequentialTest::RISK, "{false_passes}");
    }

    #[test]
    fn a_gate_with_many_checks_is_no_flakier(mut noise in noise(0.0001..0.05)) {
        // Whole steps can agree three times by chance, which no share of the risk allows for.
        prop_assume!(!matches!(noise.shape, Shape::Stepped));
        let test = SequentialTest { threshold: THRESHOLD, checks: 150 };
        let fails = |_: &u32| test.decide(&noise.shares(THRESHOLD, 5), RESOLUTION).0 == Verdict::Fail;
        // These are the checks of 20 gates, of which one may fail on average.
        let false_fails = (0..150 * 20).filter(fails).count();
        prop_assert!(false_fails <= 3, "{false_fails}");
    }

    #[test]
    fn low_noise_is_decided_rightly(mut noise in noise(0.00001..0.0002)) {
        prop_assert!(noise.rate_of(Verdict::Pass, &[0.0; 4]) >= 0.95);
        prop_assert!(noise.rate_of(Verdict::Fail, &[0.0, 0.015, 0.0, 0.0]) >= 0.95);
    }

    #[test]
    fn a_95_percent_interval_covers_the_truth(mut noise in noise(0.001..0.05), rounds in 2..20usize) {
        let mut covers = || {
            let found = interval(&noise.shares(0.02, rounds), 0.05, RESOLUTION).unwrap();
            (found.low..=found.high).contains(&0.02)
        };
        let covered = (0..1000).filter(|_| covers()).count();
        prop_assert!(covered >= 920, "{covered} of 1000");
    }
}

#[test]
fn an_interval_matches_the_textbook() {
    // Mean 2, standard error 1/sqrt(3), and Student's 4.303 for two degrees of freedom.
    let found = interval(&[3.0, 1.0, 2.0], 0.05, 0.0).unwrap();
    assert!(
        (found.high - 4.484).abs() < 1e-3 && (found.low + 0.484).abs() < 1e-3,
        "{found:?}"
    );
    assert_eq!(interval(&[1.0], 0.05, 1.0), None);
    assert_eq!(
        interval(&[5.0, 5.0, 900.0, 5.0, 5.0], 0.05, 1.0)
            .unwrap()
            .estimate,
        5.0
    );
}
