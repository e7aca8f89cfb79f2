//! Generated sequences and races, against a made-up driver.

use std::collections::BTreeSet;

use fastrand::Rng;
use proptest::{prelude::*, test_runner::RngSeed};
use rdmalab_protocol::{
    Ending, FaultKind, Firing, Folder, Observation, Verdict,
    sweep::{Case, DriverAudit, Script, ScriptCall, ScriptStep, digest, listed},
};
use rdmalab_suites::{
    result::Report,
    sweep::{
        compare::regressions,
        entry::{Entry, Ran},
        journal::{FILE, Journal},
        judge,
        search::{Move, Search, generate},
    },
};
use rdmalab_testing::rdmalab;

use crate::made_up::journal;

/// The driver warns when a CQ is resized twice, and each kind of step reaches code of its own.
fn observations(script: &Script, is_buggy: bool) -> Vec<Observation> {
    let (mut resized, mut driver) = (BTreeSet::new(), DriverAudit::default());
    if is_buggy
        && script
            .calls
            .iter()
            .any(|step| step.call == ScriptCall::ResizeCq && !resized.insert(step.slots[0]))
    {
        driver
            .kernel_log
            .push("WARNING: CPU: 0 at resize+0x1/0x2 [drv]".into());
    }
    let place =
        |step: &ScriptStep| digest(&format!("{} {}", step.call.name(), step.variant())) as u32;
    vec![
        Observation::Covered(script.calls.iter().map(place).collect()),
        Observation::Fired(Firing::new(0, 0)),
        Observation::End(
            Ending {
                driver: Some(driver),
                ..Ending::default()
            }
            .into(),
        ),
    ]
}

/// Searches for three batches' time. After `stop` trials it keeps only the file.
fn search(seed: u64, is_buggy: bool, stop: usize) -> Journal {
    let mut start = journal(&[]).start;
    (start.seed, start.minutes, start.identity.kinds) =
        (seed, 3.0, ["sequence"].into_iter().collect());
    let scratch = tempfile::tempdir().unwrap();
    let folder = Folder::numbered(scratch.path(), "sweep").unwrap();
    let mut log = folder.observations(FILE).unwrap();
    for entry in [
        Entry::Started(start.into()),
        Entry::Planned(Default::default()),
        Entry::Costs(Default::default()),
    ] {
        log.append(&entry).unwrap();
    }
    let (mut journal, mut search) = (Journal::read(folder.path()).unwrap(), Search::default());
    for turn in 0.. {
        if turn == stop {
            (journal, search) = (Journal::read(folder.path()).unwrap(), Search::default());
        }
        let entry = match search.next(&journal, journal.batches.len() as f64 * 60.0, |_| true) {
            Move::Done => break,
            Move::Wait => panic!("nothing else is running"),
            Move::Record(entry) => entry,
            Move::Try(planned, role) => {
                let observations = observations(planned.case.script.as_ref().unwrap(), is_buggy);
                Entry::Ran(
                    Ran {
                        planned: *planned,
                        role,
                        alone: true,
                        can_reboot: true,
                        observations,
                    }
                    .into(),
                )
            }
        };
        log.append(&entry).unwrap();
        journal.add(entry);
    }
    journal
}

fn scripts(journal: &Journal) -> Vec<&Case> {
    journal
        .all_cases()
        .map(|(planned, _)| &planned.case)
        .collect()
}

#[test]
fn a_failing_sequence_is_shrunk_to_the_calls_that_it_needs() {
    let report = judge::report(&search(1, true, usize::MAX));
    assert_eq!((report.verdict, report.defects.len()), (Verdict::Fail, 1));
    let calls = &report.findings[0].case.script.as_ref().unwrap().calls;
    assert_eq!(
        Vec::from_iter(calls.iter().map(|step| step.call.name())),
        ["create_cq", "resize_cq", "resize_cq"]
    );
    assert_eq!(
        judge::report(&search(1, false, usize::MAX)).verdict,
        Verdict::Pass
    );
}

#[test]
fn the_seed_decides_every_choice_and_a_resumed_search_makes_the_same() {
    let unbroken = search(1, true, usize::MAX);
    assert!(unbroken.generated.len() > 90 && unbroken.is_complete());
    for stop in [1, 20, 50, 90] {
        assert_eq!(
            scripts(&search(1, true, stop)),
            scripts(&unbroken),
            "{stop}"
        );
    }
    assert_ne!(
        scripts(&search(2, true, usize::MAX))[0],
        scripts(&unbroken)[0]
    );
}

#[test]
fn a_search_that_misses_a_defect_has_not_fixed_it_and_one_of_a_new_kind_is_no_regression() {
    let [buggy, sound] =
        [true, false].map(|is_buggy| judge::report(&search(1, is_buggy, usize::MAX)));
    let compare = |old: &Report, new: &Report| {
        regressions(
            (old, old.sweep.as_ref().unwrap()),
            (new, new.sweep.as_ref().unwrap()),
            &[],
            false,
        )
    };
    let comparison = compare(&buggy, &sound).comparison.unwrap();
    assert_eq!((comparison.fixed.len(), comparison.untried.len()), (0, 1));
    assert_eq!(compare(&sound, &buggy).verdict, Verdict::Fail);
    let compared = compare(&judge::report(&journal(&[("a", "ENOMEM", None)])), &buggy);
    assert!(compared.findings.is_empty() && compared.verdict == Verdict::Inconclusive);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_sequence_makes_each_object_before_its_use_and_reads_back(seed: u64) {
        let (script, mut made) = (generate::sequence(&mut Rng::with_seed(seed), &[]), BTreeSet::new());
        for step in &script.calls {
            prop_assert!(step.needs().iter().all(|slot| made.contains(slot)), "{step} in {}", listed(&script.calls));
            prop_assert_eq!(step.to_string().parse(), Ok::<_, String>(step.clone()));
            made.extend(step.creates());
        }
    }

    #[test]
    fn every_pair_makes_a_valid_race(seed: u64) {
        let random = &mut Rng::with_seed(seed);
        for pair in generate::pairs(random) {
            let case = Case::scripted(generate::race(random, pair));
            prop_assert_eq!((case.fault, case.validate()), (FaultKind::Race, Ok(())));
        }
    }
}

#[test]
fn a_wrong_step_or_option_is_refused_by_name() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("finding.toml");
    for (fault, script, said) in [
        (
            "sequence",
            "calls = ['aloc_pd pd0']",
            "unknown call `aloc_pd`; did you mean `alloc_pd`?",
        ),
        (
            "sequence",
            "calls = ['create_cq pd0 tiny']",
            "should be like `create_cq cq0 tiny`",
        ),
        ("sequence", "calls = ['alloc_pd pd3']", "numbered below 3"),
        ("sequence", "calls = []", "the number of a script's steps"),
        (
            "race",
            "held = ['alloc_pd pd0']",
            "needs both `held` and `against`",
        ),
        (
            "race",
            "calls = ['alloc_pd pd0']",
            "go with the fault `race`",
        ),
    ] {
        std::fs::write(&path, format!("version = 1\n[sweep]\nworkload = 'send'\nfault = '{fault}'\n[sweep.script]\n{script}")).unwrap();
        let refusal = rdmalab(&["run", path.to_str().unwrap()]).exits(2);
        assert!(refusal.stderr.contains(said), "{}", refusal.stderr);
    }
    for (options, said) in [
        ("--kind=races", "did you mean `race`?"),
        ("--kind=race --minutes=0", "above 0"),
        ("--kind=race --site=rxe_mmap", "take no --site"),
        ("--kind=copy --minutes=1", "choose neither"),
        ("--kind=race --target=local", "needs a guest of the lab"),
        ("--kind=copy --workload=register", "needs --kind lifecycle"),
    ] {
        let refusal = rdmalab(&Vec::from_iter(
            ["sweep"].into_iter().chain(options.split(' ')),
        ))
        .exits(2);
        assert!(refusal.stderr.contains(said), "{}", refusal.stderr);
    }
}
