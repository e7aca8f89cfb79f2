//! Tries candidates' scenarios on a target, one after another, under one tracer.

use std::time::Duration;

use rdmalab_agent::{
    inject::OptIn,
    trial::{Check, Run, Start, Stop},
};
use rdmalab_analysis::repro::{Outcome, Seen};
use rdmalab_lab::Target;
use rdmalab_logs::Failure;
use rdmalab_planner::{repro::Draft, scenario, trials};
use rdmalab_protocol::{Environment, Error, Fault, Folder, Machine, Observation, Result, Trial};

use super::document::Suspect;
use crate::{commands::run::prepare::PATIENCE, options::Common};

pub struct Bench<'a> {
    common: &'a Common,
    folder: &'a Folder,
    target: Target,
    /// Or why this kernel takes no faults.
    optin: Result<OptIn, String>,
    /// Those that the kernel accepts.
    faults: Vec<Fault>,
    refusals: Vec<(Fault, String)>,
    /// The kernel crashed, hung or warned, so the next trial needs another.
    is_spoilt: bool,
}

impl<'a> Bench<'a> {
    pub fn open<'d>(
        common: &'a Common,
        folder: &'a Folder,
        drafts: impl Iterator<Item = &'d Draft>,
    ) -> Result<Self> {
        let mut target = common.boot(Machine::default())?;
        let mut all = Vec::new();
        for draft in drafts {
            all.extend(
                trials(target.environment(), draft)?
                    .into_iter()
                    .flat_map(|trial| trial.faults),
            );
        }
        let optin = match all.is_empty() {
            true => Err("there are no faults".into()),
            false => target.optin().map_err(|error| error.to_string()),
        };
        let mut refusals = Vec::new();
        if let Ok(optin) = &optin {
            let check = Check {
                faults: all.clone(),
                code: optin.code.clone(),
            };
            let refused = target.collect(check, PATIENCE)?.into_iter();
            refusals.extend(refused.map(|(index, refusal)| (all[index].clone(), refusal.why)));
        }
        all.retain(|fault| refusals.iter().all(|(refused, _)| refused != fault));
        let mut bench = Self {
            common,
            folder,
            target,
            optin,
            faults: all,
            refusals,
            is_spoilt: false,
        };
        bench.start()?;
        Ok(bench)
    }

    pub fn environment(&self) -> &Environment {
        self.target.environment()
    }

    fn start(&mut self) -> Result<()> {
        let start = Start {
            tracer: self.common.tracer()?,
            optin: self.optin.clone().ok(),
            faults: self.faults.clone(),
        };
        self.target.collect(start, PATIENCE).map(drop)
    }

    pub fn stop(&mut self) -> Result<()> {
        match self.target.collect(Stop, PATIENCE) {
            // The trial that lost it has said so.
            Err(Error::TargetLost { .. }) if self.is_spoilt => {}
            last => self.keep(&last?)?,
        }
        self.folder
            .log("console.log")?
            .append_line(&self.target.console())
    }

    fn keep(&self, observations: &[Observation]) -> Result<()> {
        let mut incidents = self.folder.log("incidents.jsonl")?;
        observations
            .iter()
            .try_for_each(|observation| match observation {
                Observation::Line { text, .. } if text.starts_with('{') => {
                    incidents.append_line(text)
                }
                _ => Ok(()),
            })
    }

    /// Leaves the draft that came nearest as the suspect's scenario. Gives what a program printed.
    pub fn attempt(&mut self, suspect: &mut Suspect, failure: &Failure) -> Result<String> {
        let mut best: Option<(u8, usize, Outcome, String)> = None;
        for (index, draft) in suspect.drafts.iter().enumerate() {
            let (outcome, printed) = self.try_draft(draft, failure)?;
            let is_at_site = draft
                .fault
                .iter()
                .all(|fault| outcome.origin.as_ref() == Some(&fault.site.function));
            let merit = u8::from(outcome.problem.is_none()) + 2 * u8::from(outcome.reproduced);
            let merit = merit + u8::from(outcome.reproduced && is_at_site);
            if best.as_ref().is_none_or(|(known, ..)| merit > *known) {
                best = Some((merit, index, outcome, printed));
            }
            if merit == 4 {
                break;
            }
        }
        let Some((_, index, outcome, printed)) = best else {
            return Ok(String::new());
        };
        suspect.choose(index);
        suspect.run = Some(outcome);
        Ok(printed)
    }

    fn try_draft(&mut self, draft: &Draft, failure: &Failure) -> Result<(Outcome, String)> {
        let mut trials = trials(self.environment(), draft)?.into_iter();
        let failing = trials.next().expect("a scenario has a trial");
        let refusal = failing.faults.first().and_then(|fault| match &self.optin {
            Err(why) => Some(why.clone()),
            Ok(_) => self
                .refusals
                .iter()
                .find(|(refused, _)| refused == fault)
                .map(|(_, why)| why.clone()),
        });
        if refusal.is_some() {
            return Ok((
                Outcome {
                    problem: refusal,
                    ..Outcome::default()
                },
                String::new(),
            ));
        }
        let seen = self.trial(failing)?;
        let mut outcome = seen.compare(failure);
        // A failure that the fault had no part in is not this scenario's.
        outcome.reproduced &= seen.fired || draft.fault.is_empty();
        if let Some(remedy) = trials.next().filter(|_| outcome.reproduced) {
            let after = self.trial(remedy)?;
            outcome.cured = after.problem.is_none().then(|| after.is_healthy());
            outcome.problem = outcome.problem.or(after.problem);
        }
        Ok((outcome, seen.printed))
    }

    fn trial(&mut self, trial: Trial) -> Result<Seen> {
        if self.is_spoilt {
            self.stop()?;
            self.target.close();
            self.target = self.common.reboot(Machine::default())?;
            self.start()?;
        }
        let deadline = PATIENCE + Duration::from_secs(trial.timeout_s.into());
        let mut observations = Vec::new();
        let job = Run {
            trial,
            seed: self.common.seed,
        };
        let ran = self.target.run(job, deadline, |observation| {
            observations.push(observation);
            Ok(())
        });
        self.keep(&observations)?;
        match ran {
            Err(Error::TargetLost { what, console }) => {
                observations.push(Observation::Crashed { what, console })
            }
            other => other?,
        }
        self.is_spoilt = observations.iter().any(|observation| match observation {
            Observation::End(ending) => ending.timed_out || !ending.warnings.is_empty(),
            other => matches!(other, Observation::Crashed { .. }),
        });
        Ok(Seen::of(&observations))
    }
}

/// Read back from the text, so that what runs is what the file says.
fn trials(environment: &Environment, draft: &Draft) -> Result<Vec<Trial>> {
    let scenario = scenario::parse("the scenario", draft.text(&[]).as_bytes())?;
    Ok(trials::listed(&scenario, environment.into()))
}
