//! Checks every scenario against the target's kernel before any of them runs.

use std::time::Duration;

use rdmalab_agent::{
    discover::Discover,
    inject::{Code, OptIn},
    trial::Check,
};
use rdmalab_lab::Target;
use rdmalab_planner::{
    scenario::{Campaign, Scenario, Work, suite},
    trials,
};
use rdmalab_protocol::{
    Discovery, DriverRelease, Error, Executed, Observation, Result, Site, Trial,
};

/// For a job that runs no trial, and on top of a trial's own timeout.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Trials that are known to suit the target.
#[derive(Default)]
pub struct Plan {
    pub trials: Vec<Trial>,
    pub optin: Option<OptIn>,
    /// What was planned, and what was left out.
    pub notes: Vec<Observation>,
    /// Gathered, because finding each costs a boot.
    mistakes: Vec<String>,
}

pub struct Choice<'a> {
    pub driver: DriverRelease,
    pub seed: u64,
    /// Empty for every site.
    pub only: &'a [Site],
}

impl Choice<'_> {
    fn wants(&self, site: &Site) -> bool {
        self.only.is_empty() || self.only.contains(site)
    }
}

impl Plan {
    pub fn new(target: &mut Target, scenarios: &[Scenario], choice: &Choice) -> Result<Self> {
        let mut plan = Self::default();
        for scenario in scenarios {
            plan.add(target, scenario, choice)?;
        }
        if !plan.mistakes.is_empty() {
            return Err(Error::BadInput(plan.mistakes.join("\n")));
        }
        let faults = || plan.trials.iter().flat_map(|trial| &trial.faults);
        if let Some(site) = choice
            .only
            .iter()
            .find(|site| faults().all(|f| f.site != **site))
        {
            return Err(Error::BadInput(format!(
                "--site {site}: no scenario here has a fault there"
            )));
        }
        // Each lie costs a boot, except one that comes last.
        plan.trials.sort_by_key(Trial::dirties);
        Ok(plan)
    }

    fn add(&mut self, target: &mut Target, scenario: &Scenario, choice: &Choice) -> Result<()> {
        if !trials::applies(scenario, choice.driver) {
            let scenario = scenario.name.clone();
            self.notes.push(Observation::Inapplicable { scenario });
            return Ok(());
        }
        let mut trials = trials::listed(scenario, choice.driver);
        let injects = trials.iter().all(|trial| !trial.faults.is_empty());
        if injects && self.optin.is_none() {
            match target.optin() {
                Ok(optin) => self.optin = Some(optin),
                Err(error) => {
                    self.skip(scenario, error.to_string());
                    return Ok(());
                }
            }
        }
        let mut goal = None;
        if let Work::Campaign(campaign) = &scenario.work {
            let mut sites = self.discover(target, campaign)?;
            sites.retain(|executed| choice.wants(&executed.site));
            trials = trials::campaign(scenario, choice.driver, campaign, sites, choice.seed);
            goal = choice.only.is_empty().then_some(campaign.goal);
        } else if injects {
            self.admit(target, scenario, &mut trials)?;
        }
        if !choice.only.is_empty() {
            trials.retain(|trial| trial.faults.iter().any(|fault| choice.wants(&fault.site)));
            if trials.is_empty() {
                return Ok(());
            }
        }
        self.notes.push(Observation::Planned {
            scenario: scenario.name.clone(),
            trials: trials.len(),
            goal,
        });
        self.trials.extend(trials);
        Ok(())
    }

    fn leave_out(&mut self, site: &Site, why: &str) {
        let (site, why) = (site.to_string(), why.to_owned());
        self.notes.push(Observation::Unsuited { site, why });
    }

    fn code(&self) -> Code {
        self.optin
            .as_ref()
            .map(|optin| optin.code.clone())
            .unwrap_or_default()
    }

    fn skip(&mut self, scenario: &Scenario, why: String) {
        let scenario = scenario.name.clone();
        self.notes.push(Observation::Skipped { scenario, why });
    }

    fn discover(&mut self, target: &mut Target, campaign: &Campaign) -> Result<Vec<Executed>> {
        let workloads = campaign.workloads.clone();
        let mut sites = Vec::new();
        for discovery in target.collect(
            Discover {
                workloads,
                code: self.code(),
            },
            PATIENCE * 4,
        )? {
            match discovery {
                Discovery::Site(executed) => match campaign.except.get(&executed.site) {
                    Some(why) => self.leave_out(&executed.site, why),
                    None => sites.push(executed),
                },
                Discovery::Unsuited { site, why } => self.leave_out(&site, &why),
            }
        }
        Ok(sites)
    }

    /// A fault that the kernel refuses is the user's mistake, unless a built-in scenario names a
    /// function that this kernel lacks.
    fn admit(
        &mut self,
        target: &mut Target,
        scenario: &Scenario,
        trials: &mut Vec<Trial>,
    ) -> Result<()> {
        let code = self.code();
        trials.retain_mut(|trial| {
            let resolved = trial
                .faults
                .iter_mut()
                .try_for_each(|fault| code.resolve(&mut fault.site));
            resolved.map_err(|why| self.skip(scenario, why)).is_ok()
        });
        let faults: Vec<_> = trials
            .iter()
            .flat_map(|trial| trial.faults.clone())
            .collect();
        for (index, refusal) in target.collect(
            Check {
                faults: faults.clone(),
                code: self.code(),
            },
            PATIENCE,
        )? {
            let why = format!("{}: {}", faults[index].source, refusal.why);
            if refusal.absent && suite::is_built_in(&scenario.name) {
                trials.retain(|trial| !trial.faults.contains(&faults[index]));
                self.skip(scenario, why);
            } else {
                self.mistakes.push(why);
            }
        }
        Ok(())
    }
}
