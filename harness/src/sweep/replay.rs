//! A finding's scenario: a file with one `[sweep]` table, which `rdmalab run` replays.

use serde::{Deserialize, Serialize};

use super::{
    case::{Case, FaultKind},
    journal::{self, Identity, Journal, Observation, Plan, Planned, Start, Tried},
    judge,
    report::{Finding, Kind},
    station::{Equipment, Station},
    summary,
};
use crate::{
    accuracy::scenario::VERSION,
    agent::host::Licence,
    cli::common::Common,
    error::{Error, Result, Verdict},
    input::{Located, Source},
};

/// One case of a sweep.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Finding")]
pub(crate) struct File {
    version: u32,
    /// Only for the report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    verb: Option<String>,
    /// Only a tracer can show it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    traced: bool,
    sweep: Located<Case>,
}

#[derive(Clone, PartialEq)]
pub struct Replay {
    pub planned: Planned,
    traced: bool,
}

pub fn scenario(finding: &Finding) -> String {
    let file = File {
        version: VERSION,
        verb: finding.verb.clone(),
        traced: finding.place.is_some() && matches!(finding.kind, Kind::Swallowed | Kind::Changed),
        sweep: finding.case.clone().into(),
    };
    let headline = finding.headline().replace(char::is_control, " ");
    let text = toml::to_string(&file).expect("a case is plain data");
    format!("# {}: {headline}\n{text}", finding.kind)
}

/// The cases in these files. Empty if they hold other scenarios.
pub fn read(sources: &[Source]) -> Result<Vec<Replay>> {
    let (mut replays, mut other) = (Vec::new(), None);
    for source in sources {
        if !source.has("sweep")? {
            other = Some(&source.name);
            continue;
        }
        let file: File = source.read(VERSION)?;
        source.check(&file.sweep, Case::validate)?;
        let replay = Replay {
            planned: Planned {
                verb: file.verb,
                ..file.sweep.clone().into()
            },
            traced: file.traced,
        };
        if !replays.contains(&replay) {
            replays.push(replay);
        }
    }
    match other {
        Some(other) if !replays.is_empty() => Err(Error::BadInput(format!(
            "{other} is not a sweep's finding, as the others are: run it apart from them"
        ))),
        _ => Ok(replays),
    }
}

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
        identity: Identity::of(&equipment)?,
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
    judge::save(&report, &folder)?;
    summary::print(&report, &journal.start, folder.path());
    ending.map(|()| report.verdict.exit_code())
}
