//! The search for a first bad commit, in a made-up history of 64.

use std::convert::Infallible;

use rdmalab_protocol::{Observer, sweep::Case};
use rdmalab_suites::sweep::bisection::{BisectEntry, BisectStep, Bisection, History, Terms};

use crate::made_up::{crash, journal, leak};

/// Commits are numbers, each the parent of the next.
struct Line;

fn number(id: &str) -> u32 {
    id.parse().unwrap()
}

impl History for Line {
    type Error = Infallible;

    fn between(&self, good: &[&str], bad: &str) -> Result<Vec<String>, Infallible> {
        let (low, high) = (good.iter().map(|id| number(id)).max().unwrap(), number(bad));
        let mut all = Vec::from_iter(low + 1..=high);
        all.sort_by_key(|id| id.abs_diff((low + high) / 2));
        Ok(all.iter().map(u32::to_string).collect())
    }

    fn parents(&self, commit: &str) -> Result<Vec<String>, Infallible> {
        Ok(vec![(number(commit) - 1).to_string()])
    }
}

/// `shows` gives none for a commit that does not build. Also gives the number of runs.
fn search(mut shows: impl FnMut(u32) -> Option<bool>) -> (BisectStep, usize) {
    let terms = Terms {
        kernel: String::new(),
        workloads_version: 1,
        case: Case::control("mr"),
        good: "1".into(),
        bad: "64".into(),
        options: Vec::new(),
    };
    let (mut bisection, environment) = (
        Bisection::default(),
        Box::new(journal(&[]).start.environment),
    );
    bisection.observe(BisectEntry::Started(Box::new(terms.clone())));
    for runs in 0..2000 {
        let commit = match bisection.next(&terms, &Line).unwrap() {
            BisectStep::Run(commit) => commit,
            end => return (end, runs),
        };
        bisection.observe(match shows(number(&commit)) {
            None => BisectEntry::Skipped {
                commit,
                why: "it does not build".into(),
            },
            // Older commits have another defect, which must not count.
            Some(shows) => {
                let other = (number(&commit) < 64).then(|| leak("elsewhere"));
                let symptoms = shows.then(crash).into_iter().chain(other).collect();
                BisectEntry::Ran {
                    commit,
                    symptoms,
                    environment: environment.clone(),
                }
            }
        });
    }
    panic!("it does not end");
}

fn done(ids: &[u32]) -> BisectStep {
    BisectStep::Done(ids.iter().map(u32::to_string).collect())
}

#[test]
fn every_first_bad_commit_is_found_past_one_that_does_not_build() {
    for first in (2..=64).filter(|first| !(32..=33).contains(first)) {
        let (end, runs) = search(|id| (id != 32).then_some(id >= first));
        assert_eq!(end, done(&[first]));
        assert!(runs <= 15, "{runs} runs for {first}");
    }
    assert_eq!(
        search(|id| (id != 32).then_some(id >= 33)).0,
        done(&[32, 33])
    );
}

#[test]
fn an_unsteady_finding_is_seldom_misplaced() {
    let is_right = |&seed: &u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        search(|id| Some(id >= 41 && random.bool())).0 == done(&[41])
    };
    let right = (0..200).filter(is_right).count();
    assert!(right >= 188, "{right} of 200");
}

#[test]
fn ends_that_are_not_what_the_user_said_are_refused() {
    for (shows, why) in [
        (Some(true), "--good shows"),
        (Some(false), "--bad did not"),
        (None, "--bad cannot"),
    ] {
        let (end, _) = search(|_| shows);
        assert!(
            matches!(&end, BisectStep::Refuse(text) if text.starts_with(why)),
            "{end:?}"
        );
    }
}
