//! The order of a sweep's trials comes from its journal alone, so it can stop after any of them.

use proptest::{prelude::*, test_runner::RngSeed};
use rdmalab_protocol::{
    Ending, Firing, Folder, Observation, Verdict,
    sweep::{DriverAudit, Planned},
};
use rdmalab_suites::sweep::{
    entry::{Entry, Ran, Role},
    journal::{FILE, Journal},
    judge, order,
};
use serde_json::json;

use crate::made_up::journal;

/// What a made-up driver does in a case.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Behaviour {
    Sound,
    Leaks,
    Crashes,
    /// It leaks only on a target that other cases have used.
    LeaksAmongOthers,
}

fn observations(behaviour: Behaviour, alone: bool) -> Vec<Observation> {
    if behaviour == Behaviour::Crashes {
        return vec![Observation::Crashed {
            what: "an oops".into(),
            console: String::new(),
            hung: false,
            earlier: Vec::new(),
        }];
    }
    let leaks =
        behaviour == Behaviour::Leaks || (behaviour == Behaviour::LeaksAmongOthers && !alone);
    let kept = Vec::from_iter(leaks.then(|| (format!("{behaviour:?}"), 1)));
    let driver = Some(DriverAudit {
        kept,
        ..DriverAudit::default()
    });
    vec![
        Observation::Fired(Firing::new(0, 0)),
        Observation::End(
            Ending {
                driver,
                ..Ending::default()
            }
            .into(),
        ),
    ]
}

/// Sweeps the driver. After `stop` trials it keeps only the file, and goes on with a fresh target.
fn sweep(driver: &[Behaviour], stop: usize) -> Journal {
    let planned = journal(&vec![("a", "ENOMEM", None); driver.len()]);
    let scratch = tempfile::tempdir().unwrap();
    let folder = Folder::numbered(scratch.path(), "sweep").unwrap();
    let mut log = folder.observations(FILE).unwrap();
    for entry in [
        Entry::Started(planned.start.into()),
        Entry::Planned(planned.plan.unwrap()),
        Entry::Costs(Default::default()),
    ] {
        log.append(&entry).unwrap();
    }
    let (mut journal, mut is_fresh) = (Journal::read(folder.path()).unwrap(), true);
    for trial in 0.. {
        if trial == stop {
            (journal, is_fresh) = (Journal::read(folder.path()).unwrap(), true);
        }
        let Some((planned, role)) = order::untraced(
            &journal,
            journal.cases().map(|(planned, _)| planned),
            |_| true,
        ) else {
            break;
        };
        let (alone, behaviour) = (
            is_fresh || role == Role::Confirmation,
            driver[number(planned)],
        );
        let ran = Ran {
            planned: planned.clone(),
            role,
            alone,
            can_reboot: true,
            observations: observations(behaviour, alone),
        };
        is_fresh = behaviour == Behaviour::Crashes;
        let entry = Entry::Ran(ran.into());
        log.append(&entry).unwrap();
        journal.add(entry);
    }
    journal
}

fn number(planned: &Planned) -> usize {
    planned.case.nth.unwrap() as usize - 1
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_resumed_sweep_equals_an_unbroken_one(picks in prop::collection::vec(0..4usize, 1..12), stop in 0..14usize) {
        let driver = Vec::from_iter(picks.iter().map(|&pick| [Behaviour::Sound, Behaviour::Sound, Behaviour::Leaks, Behaviour::Crashes][pick]));
        let (unbroken, resumed) = (sweep(&driver, usize::MAX), sweep(&driver, stop));
        prop_assert!(resumed.is_complete());
        let result = judge::report(&resumed);
        prop_assert_eq!(result.verdict == Verdict::Pass, picks.iter().all(|&pick| pick < 2));
        prop_assert_eq!(json!(result), json!(judge::report(&unbroken)));
    }
}

#[test]
fn a_leak_that_does_not_show_alone_is_no_finding() {
    let result = judge::report(&sweep(
        &[Behaviour::Sound, Behaviour::LeaksAmongOthers],
        usize::MAX,
    ));
    assert!(result.findings.is_empty());
    assert_eq!(result.sweep.unwrap().unconfirmed.len(), 1);
}
