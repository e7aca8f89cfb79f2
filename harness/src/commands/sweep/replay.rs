//! Replays a sweep's findings.

use rdmalab_lab::Journal;
use rdmalab_protocol::{
    Error, Permission, Result,
    sweep::{FaultKind, Plan},
};
use rdmalab_suites::{
    scenario::finding::Replay,
    sweep::{
        debugger,
        journal::{self, Observation, Tried},
        judge,
        save::save,
        sweeper::Sweeper,
    },
};

use super::summary;
use crate::options::Common;

/// Runs each case alone. Any symptom fails the verdict.
pub fn run(replays: &[Replay], common: &Common) -> Result<u8> {
    let cases = Vec::from_iter(replays.iter().map(|replay| replay.planned.clone()));
    let steps = cases
        .iter()
        .map(|one| (one.case.to_string(), Permission::Wedge));
    if !common.go_ahead(steps)? {
        return Ok(0);
    }
    if common.gdb.is_some() && replays.len() > 1 {
        return Err(Error::BadInput("--gdb takes one finding at a time".into()));
    }
    let (mut sweeper, mut runner) = Sweeper::assess(&common.setting()?)?;
    sweeper.scans_memory = true;
    if let Some(why) = cases.iter().find_map(|one| sweeper.refusal(one.case.fault)) {
        return Err(Error::CannotRun(why.into()));
    }
    let folder = common.folder("run")?;
    let journal = Journal::open(&folder, journal::Journal::new(sweeper.start.clone()))?;
    runner.record_in(&journal);
    journal.record(Observation::Started(Box::new(sweeper.start.clone())))?;
    journal.record(Observation::Planned(Plan {
        cases,
        ..Plan::default()
    }))?;

    let ending = replays.iter().try_for_each(|Replay { planned, traced }| {
        let (case, injection) = (&planned.case, sweeper.injection([planned].into_iter()));
        if let Some(socket) = &common.gdb {
            debugger::attach(
                socket,
                (&sweeper, &mut runner),
                planned,
                &injection,
                &folder,
            )?;
        }
        let outcome = sweeper.attempt(&mut runner, planned, &injection, *traced)?;
        runner.start_afresh();
        match (&outcome.answer, outcome.fired) {
            (Some(answer), _) => println!("{case}: the application got {answer}"),
            (None, false) if case.fault != FaultKind::None => println!("{case}: it never fired"),
            (None, _) => println!("{case}: done"),
        }
        if let Some(origin) = outcome.origin.first() {
            println!("  its origin was {origin}");
        }
        let tried = Tried {
            traced: *traced,
            ..Tried::new(case.clone(), outcome, true)
        };
        journal.record(Observation::Tried(Box::new(tried)))
    });
    let mut report = judge::replayed(&journal.observer());
    ending.as_ref().err().inspect(|error| report.stop(error));
    save(&report, &folder)?;
    summary::print(&report, &sweeper.start, folder.path());
    ending.map(|()| report.verdict.exit_code())
}
