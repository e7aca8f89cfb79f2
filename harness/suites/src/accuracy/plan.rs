//! Checks every scenario against the target's kernel before any of them runs.

use rdmalab_lab::Runner;
use rdmalab_protocol::{
    Capability, DEFAULT_TIMEOUT_S, DriverRelease, Error, Fault, InjectorModules, Mechanism,
    Observation, Result, Site, Trial, bad_input,
    job::{Capabilities, CheckFaults},
};

use super::discovery;
use crate::scenario::{Scenario, Work, suite, trials};

/// Trials that are known to suit the target.
#[derive(Default)]
pub(crate) struct Plan {
    pub trials: Vec<Trial>,
    pub injector: Option<InjectorModules>,
    /// What was planned, and what was left out.
    pub notes: Vec<Observation>,
}

struct Planning<'a> {
    runner: &'a mut Runner,
    plan: Plan,
    driver: DriverRelease,
    capabilities: Vec<Capability>,
    seed: u64,
    only: &'a [Site],
    /// Gathered, because finding each costs a boot.
    mistakes: Vec<String>,
}

impl Plan {
    /// `only` names the sites to try, or is empty for all.
    pub(crate) fn new(
        runner: &mut Runner,
        scenarios: &[Scenario],
        only: &[Site],
        seed: u64,
    ) -> Result<Self> {
        let mut planning = Planning {
            driver: runner.target()?.environment().into(),
            capabilities: match scenarios.iter().all(|scenario| scenario.needs.is_empty()) {
                true => Vec::new(),
                false => runner.collect(Capabilities)?,
            },
            runner,
            plan: Self::default(),
            seed,
            only,
            mistakes: Vec::new(),
        };
        (scenarios.iter()).try_for_each(|scenario| planning.add(scenario))?;
        let Planning {
            mut plan, mistakes, ..
        } = planning;
        if !mistakes.is_empty() {
            return Err(Error::BadInput(mistakes.join("\n")));
        }
        let faults = || plan.trials.iter().flat_map(|trial| &trial.faults);
        if let Some(site) = only.iter().find(|&site| faults().all(|f| f.site != *site)) {
            return bad_input!("--site {site}: no scenario here has a fault there");
        }
        if let Some(injector) = &mut plan.injector {
            injector
                .code
                .set_tail_calls(discovery::tail_calls(runner, &plan.trials)?);
        }
        discovery::add_callers(runner, &mut plan.trials)?;
        // Run trials that corrupt kernel state last: each forces a reboot.
        plan.trials.sort_by_key(Trial::dirties);
        Ok(plan)
    }
}

impl Planning<'_> {
    fn add(&mut self, scenario: &Scenario) -> Result<()> {
        let name = scenario.name.clone();
        let is_able = scenario
            .needs
            .iter()
            .all(|need| self.capabilities.contains(need));
        if !is_able || !trials::applies(scenario, self.driver) {
            self.plan
                .notes
                .push(Observation::Inapplicable { scenario: name });
            return Ok(());
        }
        let mut trials = trials::listed(scenario, self.driver);
        let injects = trials.iter().all(|trial| !trial.faults.is_empty());
        let needs_modules = matches!(scenario.work, Work::Campaign(_))
            || trials
                .iter()
                .flat_map(|t| &t.faults)
                .any(Fault::is_in_function);
        if needs_modules && self.plan.injector.is_none() {
            match self.runner.target()?.injector_modules() {
                Ok(injector) => self.plan.injector = Some(injector),
                Err(error) => {
                    self.plan.notes.push(skipped(scenario, error.to_string()));
                    return Ok(());
                }
            }
        }
        let is_absent = |wanted| {
            self.plan.injector.as_ref().is_none_or(|injector| {
                !injector.mechanisms.contains(&wanted)
                    || (wanted == Mechanism::FmodRet && injector.code.lacks_btf)
            })
        };
        let mut forced = trials
            .iter()
            .flat_map(|t| &t.faults)
            .filter_map(|f| f.mechanism.filter(|_| !f.is_firmware()));
        if suite::is_built_in(&name) && forced.any(is_absent) {
            self.plan
                .notes
                .push(Observation::Inapplicable { scenario: name });
            return Ok(());
        }
        let only = self.only;
        let is_wanted = |site: &Site| only.is_empty() || only.contains(site);
        let mut goal = None;
        if let (Work::Campaign(campaign), Some(injector)) =
            (&scenario.work, &mut self.plan.injector)
        {
            let notes = &mut self.plan.notes;
            let sites =
                discovery::sites(self.runner, injector, campaign, is_wanted, self.seed, notes)?;
            trials = trials::campaign(scenario, self.driver, campaign, &sites);
            goal = only.is_empty().then_some(campaign.goal);
        } else if injects {
            self.admit(scenario, &mut trials)?;
        }
        if !only.is_empty() {
            trials.retain(|trial| trial.faults.iter().any(|fault| is_wanted(&fault.site)));
            if trials.is_empty() {
                return Ok(());
            }
        }
        // A time that the user chose is kept as written.
        if scenario.timeout_s == DEFAULT_TIMEOUT_S || suite::is_built_in(&name) {
            let timeout_s = self.runner.target()?.limits().stretch(scenario.timeout_s);
            (trials.iter_mut()).for_each(|trial| trial.timeout_s = timeout_s);
        }
        self.plan.notes.push(Observation::Planned {
            scenario: name,
            trials: trials.len(),
            goal,
        });
        self.plan.trials.extend(trials);
        Ok(())
    }

    /// A fault that the kernel refuses is the user's mistake, unless a built-in scenario names a
    /// function that this kernel lacks.
    fn admit(&mut self, scenario: &Scenario, trials: &mut Vec<Trial>) -> Result<()> {
        let Plan {
            injector, notes, ..
        } = &mut self.plan;
        let code = injector
            .as_ref()
            .map(|injector| injector.code.clone())
            .unwrap_or_default();
        trials.retain_mut(|trial| {
            let resolved = (trial.faults.iter_mut().filter(|f| f.is_in_function()))
                .try_for_each(|f| code.resolve(&mut f.site));
            (resolved.map_err(|why| notes.push(skipped(scenario, why)))).is_ok()
        });
        let faults = trials.iter().flat_map(|t| t.faults.clone()).collect();
        for (fault, refusal) in self.runner.collect(CheckFaults { faults, code })? {
            let why = format!("{}: {}", fault.source, refusal.why);
            if refusal.absent && suite::is_built_in(&scenario.name) {
                trials.retain(|trial| !trial.faults.contains(&fault));
                notes.push(skipped(scenario, why));
            } else {
                self.mistakes.push(why);
            }
        }
        Ok(())
    }
}

fn skipped(scenario: &Scenario, why: String) -> Observation {
    let scenario = scenario.name.clone();
    Observation::Skipped { scenario, why }
}
