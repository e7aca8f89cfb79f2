//! Scenarios, triggers and scoring, without a kernel.

mod clients;
mod made_up;
mod scenarios;
mod scoring;
mod scoring_properties;
mod triggers;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
