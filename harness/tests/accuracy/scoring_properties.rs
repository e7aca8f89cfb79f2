//! Made-up runs with made-up tracers, whose score is known by construction.

use std::collections::BTreeMap;

use proptest::prelude::*;
use rdmalab_protocol::Observation;
use rdmalab_suites::{accuracy::score, result::Accuracy};
use serde_json::json;

use crate::made_up::*;

#[derive(Clone, Debug)]
struct Step {
    tid: u32,
    /// The fault that fires, if the call fails.
    fault: Option<usize>,
    errno: &'static str,
    /// What the tracer names: the site, its caller or a stranger. Or it says nothing.
    account: Option<usize>,
    /// The tracer ends the series that this call is folded into.
    flushes: bool,
}

fn steps(account: impl Strategy<Value = Option<usize>>) -> impl Strategy<Value = Vec<Step>> {
    let errno = prop::sample::select(&["EIO", "ENOMEM"][..]);
    let step = (
        1..4u32,
        prop::option::of(0..2usize),
        errno,
        account,
        prop::bool::weighted(0.3),
    );
    let step = step.prop_map(|(tid, fault, errno, account, flushes)| Step {
        tid,
        fault,
        errno,
        account,
        flushes,
    });
    prop::collection::vec(step, 0..80)
}

/// The tracer folds alike failures of a thread, even across others, if `folds`.
fn observe(steps: &[Step], folds: bool) -> Vec<Observation> {
    let mut seen = Vec::new();
    let mut open = BTreeMap::new();
    let record = |(tid, errno, origin), (first, last, count): (u64, u64, u64)| {
        incident(
            tid,
            first,
            last,
            json!({"errno": errno, "origin": origin, "count": count}),
        )
    };
    for (nth, step) in (0..).zip(steps) {
        seen.push(call(
            step.tid,
            nth,
            "reg_mr",
            step.fault.map(|_| step.errno),
        ));
        let Some(fault) = step.fault else { continue };
        seen.push(fired(step.tid, nth, fault));
        let Some(account) = step.account else {
            continue;
        };
        let key = (
            step.tid,
            step.errno,
            [SITES[fault], CALLER, "stranger"][account],
        );
        let series = open.entry(key).or_insert((nth, nth, 0));
        *series = (series.0, nth, series.2 + 1);
        if step.flushes || !folds {
            seen.extend(open.remove(&key).map(|series| record(key, series)));
        }
    }
    seen.extend(open.into_iter().map(|(key, series)| record(key, series)));
    seen
}

fn scored(seen: Vec<Observation>) -> Accuracy {
    let end = Observation::End(Box::default());
    score([begin(TWO_FAULTS)].into_iter().chain(seen).chain([end]))
}

fn failed(steps: &[Step], wanted: impl Fn(&Step) -> bool) -> u64 {
    steps
        .iter()
        .filter(|step| step.fault.is_some() && wanted(step))
        .count() as u64
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn a_perfect_tracer_is_perfect_however_it_folds(steps in steps(Just(Some(0)))) {
        let (score, faults) = (scored(observe(&steps, true)), failed(&steps, |_| true));
        prop_assert_eq!((score.total.faults, score.total.origin_exact, score.false_alarms), (faults, faults, 0));
        prop_assert_eq!(score.by_mechanism.fmod_ret, failed(&steps, |step| step.fault == Some(1)));
        prop_assert_eq!(score.calls, steps.len() as u64);
    }

    #[test]
    fn every_mistake_is_counted_as_what_it_is(steps in steps(prop::option::of(0..3usize))) {
        let score = scored(observe(&steps, false));
        let named = |account| failed(&steps, |step| step.account == Some(account));
        let total = score.total;
        prop_assert_eq!([total.origin_exact, total.origin_ancestor, total.origin_wrong], [0, 1, 2].map(named));
        prop_assert_eq!(total.faults - total.detected, failed(&steps, |step| step.account.is_none()));
        prop_assert_eq!(score.false_alarms, 0);
    }

    #[test]
    fn each_reported_call_is_a_detection_or_a_false_alarm(
        steps in steps(prop::option::of(0..3usize)),
        invented in prop::collection::vec((1..5u32, 0..90u64, 0..20u64, 0..9u64), 0..5),
    ) {
        let mut seen = observe(&steps, true);
        seen.extend(invented.iter().map(|&(tid, at, span, count)| incident(tid, at, at + span, json!({"count": count}))));
        let reported = failed(&steps, |step| step.account.is_some()) + invented.iter().map(|extra| extra.3).sum::<u64>();
        let score = scored(seen);
        prop_assert_eq!(score.total.detected + score.false_alarms, reported);
        prop_assert!(score.total.detected <= score.total.faults);
    }

    #[test]
    fn the_order_of_arrival_changes_nothing(steps in steps(prop::option::of(0..3usize)), seed: u64) {
        let seen = observe(&steps, true);
        let mut shuffled = seen.clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut shuffled);
        prop_assert_eq!(scored(seen), scored(shuffled));
    }
}
