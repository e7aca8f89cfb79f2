//! A finding's scenario: a file with one `[sweep]` table, which `rdmalab run` replays.

use std::{fs, path::Path};

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{
    case::{Case, FaultKind},
    journal::{self, Identity, Journal, Observation, Plan, Planned, Start, Tried},
    judge,
    report::{Finding, Kind},
    station::{Equipment, Station},
    summary,
    waiver::check_version,
};
use crate::{
    accuracy::scenario::{
        VERSION,
        diagnose::{Source, decode},
        suite,
    },
    agent::host::Licence,
    cli::common::Common,
    error::{Context, Error, Result, Verdict},
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Spanned<u32>,
    /// Only for the report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    verb: Option<String>,
    /// Only a tracer can show it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    traced: bool,
    sweep: Spanned<Case>,
}

#[derive(Clone, PartialEq)]
pub struct Replay {
    pub planned: Planned,
    traced: bool,
}

pub fn scenario(finding: &Finding) -> String {
    let file = File {
        version: Spanned::new(0..0, VERSION),
        verb: finding.verb.clone(),
        traced: finding.place.is_some() && matches!(finding.kind, Kind::Swallowed | Kind::Changed),
        sweep: Spanned::new(0..0, finding.case.clone()),
    };
    let headline = finding.headline().replace(char::is_control, " ");
    let text = toml::to_string(&file).expect("a case is plain data");
    format!("# {}: {headline}\n{text}", finding.kind)
}

/// The cases in the files and folders that `words` name. Empty if those hold other scenarios.
pub fn load(words: &[String]) -> Result<Vec<Replay>> {
    let (mut cases, mut other) = (Vec::new(), None);
    for word in words {
        if suite::names_built_in(word) || !Path::new(word).exists() {
            other = Some(word.clone());
            continue;
        }
        for path in suite::files(Path::new(word))? {
            match read(&path)? {
                Some(case) if !cases.contains(&case) => cases.push(case),
                Some(_) => {}
                None => other = Some(path.display().to_string()),
            }
        }
    }
    match other {
        Some(other) if !cases.is_empty() => Err(Error::BadInput(format!(
            "{other} is not a sweep's finding, as the others are: run it apart from them"
        ))),
        _ => Ok(cases),
    }
}

fn read(path: &Path) -> Result<Option<Replay>> {
    let name = &path.display().to_string();
    let text = &decode(name, &fs::read(path).or_bad_input(name)?)?;
    let source = Source { name, text };
    if !source.read::<toml::Table>()?.contains_key("sweep") {
        return Ok(None);
    }
    let file: File = source.read()?;
    source.check(&file.version, |&version| check_version(version, VERSION))?;
    source.check(&file.sweep, Case::validate)?;
    let planned = Planned {
        verb: file.verb,
        ..file.sweep.into_inner().into()
    };
    Ok(Some(Replay {
        planned,
        traced: file.traced,
    }))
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
