//! Tries candidates' scenarios on a target, one after another, under one tracer.

use std::{mem, sync::Arc};

use rdmalab_lab::{Journal, Runner};
use rdmalab_logs::Failure;
use rdmalab_protocol::{
    Environment, Fault, Folder, Machine, Observation, Result, Trial,
    job::{CheckFaults, Equip, Injection, Run},
};

use super::{
    Draft,
    document::Hypothesis,
    judge::{Outcome, Shown, TrialObservations},
};
use crate::{
    Setting,
    scenario::{self, trials},
};

pub struct Reproducer {
    pub runner: Runner,
    pub environment: Environment,
    journal: Arc<Journal<Vec<Observation>>>,
    seed: u64,
    /// The faults that this kernel cannot make, each with the reason.
    refusals: Vec<(Fault, String)>,
}

impl Reproducer {
    pub fn open<'d>(
        setting: &Setting,
        folder: &Folder,
        drafts: impl Iterator<Item = &'d Draft>,
    ) -> Result<Self> {
        let mut runner = setting.runner(Machine::default());
        let environment = runner.target()?.environment().clone();
        let mut faults = Vec::new();
        for draft in drafts {
            faults.extend(
                planned(&environment, draft)?
                    .into_iter()
                    .flat_map(|t| t.faults),
            );
        }
        let (mut refusals, mut injection) = (Vec::new(), None);
        let target = runner.target()?;
        match (!faults.is_empty()).then(|| target.injector_modules()) {
            None => {}
            Some(Err(error)) => refusals.extend(faults.into_iter().map(|f| (f, error.to_string()))),
            Some(Ok(injector)) => {
                let check = CheckFaults {
                    faults: faults.clone(),
                    code: injector.code.clone(),
                };
                let refused = runner.collect(check)?.into_iter();
                refusals.extend(refused.map(|(fault, refusal)| (fault, refusal.why)));
                faults.retain(|fault| refusals.iter().all(|(refused, _)| refused != fault));
                injection = (!faults.is_empty()).then(|| Arc::new(Injection { injector, faults }));
            }
        }
        let environment = runner.target()?.environment().clone();
        let journal = Journal::open(folder, Vec::new())?;
        let tracer = Some(setting.tracer.clone());
        runner.record_in(&journal);
        runner.equip(Equip {
            tracer,
            injection,
            probes: None,
        });
        runner.get_ready()?;
        Ok(Self {
            runner,
            environment,
            journal,
            seed: setting.seed,
            refusals,
        })
    }

    /// Leaves the draft that came nearest as the hypothesis's scenario. Gives what a program printed.
    pub fn attempt(&mut self, hypothesis: &mut Hypothesis, failure: &Failure) -> Result<String> {
        let mut best: Option<(u8, usize, Outcome, String)> = None;
        for (index, draft) in hypothesis.drafts.iter().enumerate() {
            let (outcome, printed) = self.try_draft(draft, failure)?;
            let is_at_site = draft.fault.iter().all(|fault| {
                outcome.command_matched == Some(true)
                    || outcome.origin.as_ref() == Some(&fault.site.function)
            });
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
        hypothesis.choose(index);
        hypothesis.run = Some(outcome);
        Ok(printed)
    }

    fn try_draft(&mut self, draft: &Draft, failure: &Failure) -> Result<(Outcome, String)> {
        let mut trials = planned(&self.environment, draft)?.into_iter();
        let failing = trials.next().expect("a scenario has a trial");
        let mut refusals = self.refusals.iter();
        if let Some((_, why)) = refusals.find(|(fault, _)| failing.faults.contains(fault)) {
            let problem = Some(why.clone());
            return Ok((
                Outcome {
                    problem,
                    ..Outcome::default()
                },
                String::new(),
            ));
        }
        let seen = self.trial(failing)?;
        let mut outcome = seen.compare(failure);
        outcome.shows = outcome.reproduced.then_some(if draft.fault.is_empty() {
            Shown::Cause
        } else {
            Shown::Symptom
        });
        if let Some(remedy) = trials.next().filter(|_| outcome.reproduced) {
            outcome.add_remedy(self.trial(remedy)?);
        }
        Ok((outcome, seen.printed))
    }

    fn trial(&mut self, mut trial: Trial) -> Result<TrialObservations> {
        self.runner.get_ready()?;
        trial.timeout_s = self.runner.target()?.limits().stretch(trial.timeout_s);
        self.journal.observer().clear();
        self.runner.trial(Run::new(trial, self.seed), |_| Ok(()))?;
        Ok(TrialObservations::of(&mem::take(
            &mut *self.journal.observer(),
        )))
    }
}

/// Read back from the text, so that what runs is what the file says.
fn planned(environment: &Environment, draft: &Draft) -> Result<Vec<Trial>> {
    let scenario = scenario::parse("the scenario", draft.text(&[]).as_bytes())?;
    Ok(trials::listed(&scenario, environment.into()))
}
