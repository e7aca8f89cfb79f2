//! Plays a gate's rounds, each with only the workloads that are still undecided.

use rdmalab_lab::Runner;
use rdmalab_protocol::{
    Clock, Result, Trial,
    job::Capabilities,
    overhead::{Inspection, Subject},
};

use super::{
    judge::{Against, CANDIDATE, Gate},
    levels::Levels,
    workloads,
};
use crate::{
    overhead::{rounds::Rounds, summary::Observed},
    result::Measure,
    scenario::{suite, trials},
};

/// A budget's own error adds to every later gate's, so it gets enough rounds to outvote a freak.
const ROUNDS_FOR_BUDGET: usize = 5;

/// Who takes part in a gate, and for how long.
pub struct Contest {
    pub candidate: Subject,
    pub baseline: Option<Subject>,
    /// The candidate is held to its own measurements, which shows when they are steady enough to be budgets.
    pub sets_budget: bool,
    pub most_rounds: usize,
}

impl Contest {
    /// The target must have been warmed up.
    pub fn play(&self, gate: &mut Gate, rounds: &mut Rounds) -> Result<()> {
        let mut trials = trials(&mut rounds.runner)?;
        if let Against::Budget(levels) = &mut gate.against
            && !self.sets_budget
        {
            // A budget outlasts an upgrade of rdmalab that retires a scenario.
            levels.abilities.retain(|name, _| suite::is_built_in(name));
            trials.retain(|trial| levels.abilities.contains_key(&trial.scenario));
        }
        let is_wall = rounds.environment.clock == Clock::Wall;
        let mut profiled = rounds.cases();
        for round in 0..self.most_rounds {
            let inspect = |subject: &Subject, observed: Observed| Inspection {
                // Time varies, so on the wall clock the whole tracer is measured in every round.
                starts_cold: round == 0 || is_wall,
                watches_idle: round == 0 || is_wall,
                idle_ceiling: gate
                    .idle_ceiling(observed)
                    .filter(|_| subject.name == CANDIDATE && !self.sets_budget),
                profiled: profiled.clone(),
                trials: if round == 0 {
                    trials.clone()
                } else {
                    Vec::new()
                },
            };
            // The baseline goes first, since it sets the ceiling. Beside it one untraced turn is enough.
            let mut order = Vec::from_iter(self.baseline.iter().chain([&self.candidate]).map(Some));
            order.extend((self.baseline.is_none() || round == 0).then_some(None));
            if !rounds.has_cases() || !rounds.round(round, &order, inspect)? {
                break;
            }
            let observations = rounds.journal.observer().clone();
            if self.sets_budget {
                gate.against = Against::Budget(Levels::measured(
                    Observed(&observations),
                    CANDIDATE,
                    &gate.cases,
                ));
            }
            let open = gate.open(Observed(&observations));
            let needs_profile = open
                .iter()
                .filter(|(_, measures)| measures.contains(&Measure::Bpf));
            profiled = needs_profile.map(|(case, _)| *case).collect();
            if !self.sets_budget || round + 1 >= ROUNDS_FOR_BUDGET {
                rounds.keep_cases(|case| open.iter().any(|(open, _)| *open == case));
            }
        }
        Ok(())
    }
}

/// The trials of the gate's scenarios that apply to the target.
fn trials(runner: &mut Runner) -> Result<Vec<Trial>> {
    let capabilities = runner.collect(Capabilities)?;
    let target = runner.target()?;
    let (driver, limits) = (target.environment().into(), target.limits());
    let mut scenarios = workloads::scenarios()?;
    scenarios.retain(|scenario| {
        trials::applies(scenario, driver)
            && scenario
                .needs
                .iter()
                .all(|need| capabilities.contains(need))
    });
    let listed = scenarios
        .iter()
        .flat_map(|scenario| trials::listed(scenario, driver));
    Ok(listed
        .map(|trial| Trial {
            timeout_s: limits.stretch(trial.timeout_s),
            ..trial
        })
        .collect())
}
