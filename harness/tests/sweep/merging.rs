//! Joining shards.

use proptest::{prelude::*, test_runner::RngSeed};
use rdmalab_suites::sweep::{journal::Journal, judge};
use rdmalab_testing::rdmalab;
use serde_json::json;

use crate::made_up::{add_control, crash, first_case, journal, save_shard};

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn merged_shards_give_the_result_of_one_run(picks in prop::collection::vec((0..3usize, 0..4usize), 1..30), count in 1..6u32) {
        let (chains, leaks) = (["a top", "b a top", "top"], [None, None, Some("a"), Some("b")]);
        let rows: Vec<_> = picks.iter().map(|&(chain, leak)| (chains[chain], "ENOMEM", leaks[leak])).collect();
        let (whole, scratch) = (journal(&rows), tempfile::tempdir().unwrap());
        let shards: Vec<_> = (1..=count).rev().map(|index| save_shard(&whole, index, count, scratch.path())).collect();
        let merged = rdmalab(&["merge"].into_iter().chain(shards.iter().map(String::as_str)).collect::<Vec<_>>());
        let mut whole = judge::report(&whole);
        whole.rdmalab = env!("BUILD_VERSION").into();
        prop_assert_eq!(merged.result(), json!(whole));
    }
}

#[test]
fn merge_refuses_a_missing_repeated_foreign_or_unfinished_shard() {
    let scratch = tempfile::tempdir().unwrap();
    let whole = journal(&[("a", "ENOMEM", None); 12]);
    let (mut foreign, mut unfinished) = (whole.clone(), whole.clone());
    foreign.start.identity.build = "other".into();
    unfinished.tried.clear();
    let mut strict = whole.clone();
    strict.start.strict = true;
    let shard = |journal, index, count| save_shard(journal, index, count, scratch.path());
    for (second, complaint) in [
        (shard(&whole, 2, 3), "a shard is missing: 3/3"),
        (shard(&whole, 1, 3), "given twice"),
        (shard(&whole, 2, 2), "one of 2, not of 3"),
        (shard(&foreign, 2, 3), "its `build` is other"),
        (shard(&strict, 2, 3), "its `strict` is true"),
        (shard(&journal(&[]), 1, 0), "a shard is I/N"),
        (shard(&unfinished, 2, 3), "unfinished"),
    ] {
        let refusal = rdmalab(&["merge", &shard(&whole, 1, 3), &second]).exits(2);
        assert!(refusal.stderr.contains(complaint), "{}", refusal.stderr);
    }
}

#[test]
fn one_shard_in_doubt_leaves_the_whole_in_doubt() {
    let scratch = tempfile::tempdir().unwrap();
    let mut sound = journal(&[("a", "ENOMEM", None); 12]);
    add_control(&mut sound, "mr", Vec::new());
    let merge = |one: &Journal, two: &Journal| {
        let shards = [(one, 1), (two, 2)].map(|(part, i)| save_shard(part, i, 2, scratch.path()));
        rdmalab(&["merge", &shards[0], &shards[1]]).code
    };
    let (mut crashed, mut skipping) = (sound.clone(), sound.clone());
    first_case(&mut crashed).unconfirmed = Some(crash());
    skipping.plan.as_mut().unwrap().skipped.push("ud".into());
    assert_eq!(merge(&sound, &sound), 0);
    for doubtful in [&crashed, &skipping] {
        assert_eq!([merge(doubtful, &sound), merge(&sound, doubtful)], [4, 4]);
    }
}
