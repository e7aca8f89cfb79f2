//! Replays a sweep's findings.

use rdmalab_analysis::sweep::{
    journal,
    journal::{Journal, Observation, Start, Tried},
    judge,
};
use rdmalab_planner::scenario::finding::Replay;
use rdmalab_protocol::{
    Error, Licence, Result, Verdict,
    sweep::{FaultKind, Plan},
};

use super::{
    save,
    station::{Equipment, Station},
    summary,
};
use crate::options::Common;

/// Runs each case alone. Any symptom fails the verdict.
pub fn run(replays: &[Replay], common: &Common) -> Result<u8> {
    let cases: Vec<_> = replays
        .iter()
        .map(|replay| replay.planned.clone())
        .collect();
    if !common.go_ahead(
        cases
            .iter()
            .map(|planned| (planned.case.to_string(), Licence::Wedge)),
    )? {
        return Ok(0);
    }
    let (equipment, target) = Equipment::new(common)?;
    if let Some(why) = cases
        .iter()
        .find_map(|planned| equipment.refusal(planned.case.fault))
    {
        return Err(Error::CannotRun(why.into()));
    }
    let mut journal = Journal::new(Start {
        identity: equipment.identity()?,
        shard: None,
        environment: target.environment().clone(),
        seed: common.seed,
        strict: true,
        waivers: Vec::new(),
        options: common.replay_options(),
    });
    journal.plan = Some(Plan {
        cases,
        ..Plan::default()
    });
    let folder = common.folder("run")?;
    let mut log = folder.observations(journal::FILE)?;
    journal.write(&mut log)?;
    let mut station = Station::new(&equipment, Some(target));
    let ending = replays.iter().try_for_each(|Replay { planned, traced }| {
        let outcome = station.attempt(planned, std::slice::from_ref(planned), *traced)?;
        station.start_afresh();
        println!(
            "{}: {}",
            planned.case,
            match (&outcome.answer, outcome.fired) {
                (Some(answer), _) => format!("the application got {answer}"),
                (None, false) if planned.case.fault != FaultKind::None => "it never fired".into(),
                (None, _) => "done".into(),
            }
        );
        outcome
            .origin
            .iter()
            .take(1)
            .for_each(|origin| println!("  its origin was {origin}"));
        let tried = Observation::Tried(Box::new(Tried {
            case: planned.case.clone(),
            outcome,
            alone: true,
            traced: *traced,
            unconfirmed: None,
        }));
        log.append(&tried).map(|()| journal.add(tried))
    });
    let mut report = judge::report(&journal);
    // A replay vouches for its own cases, and not for the driver.
    report
        .sweep
        .iter_mut()
        .for_each(|sweep| sweep.doubts.clear());
    let is_tested = |tried: &Tried| {
        tried.outcome.lacks.is_none()
            && (tried.outcome.fired || tried.case.fault == FaultKind::None)
    };
    if report.findings.is_empty() && ending.is_ok() && journal.tried.values().all(is_tested) {
        report.verdict = Verdict::Pass;
    }
    report.stopped = ending.as_ref().err().map(Error::to_string);
    save::save(&report, &folder)?;
    summary::print(&report, &journal.start, folder.path());
    ending.map(|()| report.verdict.exit_code())
}
