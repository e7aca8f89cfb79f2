//! Replays a sweep's findings.

use rdmalab_lab::Journal;
use rdmalab_protocol::{Error, FaultKind, Permission, Result, bad_input, sweep::Case};
use rdmalab_suites::{
    scenario::finding::Replay,
    sweep::{journal, replay::Replaying, sweeper::Sweeper, symptom::Outcome},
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
        return bad_input!("--gdb takes one finding at a time");
    }
    let (mut sweeper, mut runner) = Sweeper::assess(&common.setting()?, false)?;
    sweeper.scans_memory = true;
    if let Some(why) = cases.iter().find_map(|one| sweeper.refusal(one.case.fault)) {
        return Err(Error::CannotRun(why.into()));
    }
    let folder = common.folder("run")?;
    let journal = Journal::open(&folder, journal::Journal::new(sweeper.start.clone()))?;
    runner.record_in(&journal);
    let gdb = common.gdb.as_deref().map(|socket| (socket, &folder));
    let ending = Replaying {
        sweeper: &sweeper,
        replays,
        journal: &journal,
        gdb,
        say,
    }
    .run(&mut runner);
    let code = summary::conclude(&journal.observer(), &ending, &folder)?;
    ending.map(|()| code)
}

fn say(case: &Case, outcome: &Outcome) {
    match (&outcome.answer, outcome.fired) {
        (Some(answer), _) => println!("{case}: the application got {answer}"),
        (None, false) if case.fault != FaultKind::None => println!("{case}: it never fired"),
        (None, _) => println!("{case}: done"),
    }
    if let Some(origin) = outcome.origin.first() {
        println!("  its origin was {origin}");
    }
}
