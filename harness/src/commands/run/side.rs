//! One host's part of `rdmalab run`.

use rdmalab_analysis::result::Report;
use rdmalab_lab::Target;
use rdmalab_planner::scenario::Scenario;
use rdmalab_protocol::{Error, Folder, Machine, Result, Site};

use super::{
    conduct::Conductor,
    meeting::Meeting,
    prepare::{Choice, Plan},
};
use crate::options::Common;

pub struct Side<'a> {
    common: &'a Common,
    machine: Machine,
    target: Target,
    plan: Plan,
    meeting: Option<Meeting>,
}

impl<'a> Side<'a> {
    pub fn prepare(
        common: &'a Common,
        machine: Machine,
        scenarios: &[Scenario],
        only: &[Site],
    ) -> Result<Self> {
        let mut target = common.boot(machine)?;
        let choice = Choice {
            driver: target.environment().into(),
            seed: common.seed,
            only,
        };
        let plan = Plan::new(&mut target, scenarios, &choice)?;
        Ok(Self {
            common,
            machine,
            target,
            plan,
            meeting: None,
        })
    }

    pub fn meet(&mut self, peer: &mut Self) -> Result<()> {
        let addresses = [self.target.device().ipv4, peer.target.device().ipv4];
        if addresses[0] == addresses[1] || addresses.iter().any(|address| address.is_unspecified())
        {
            return Err(Error::CannotRun(format!(
                "two hosts' devices need an IPv4 address each, and these have {} and {}; \
                 --create-device=INTERFACE puts a software device on a real network",
                addresses[0], addresses[1]
            )));
        }
        [self.meeting, peer.meeting] = Meeting::between(addresses).map(Some);
        Ok(())
    }

    /// Gives what was scored even if the run was cut short, with the error that cut it.
    pub fn run(self, folder: &Folder) -> Result<(Report, Result<()>)> {
        let environment = self.target.environment().clone();
        let mut conductor =
            Conductor::new(self.common, self.machine, self.common.tracer()?, folder)?;
        let ran = conductor.run(self.target, self.plan, self.meeting);
        let score = conductor.scorer.finish();
        let mut report = Report::new(score.verdict(), environment, self.common.seed);
        report.accuracy = Some(score);
        ran.as_ref().err().inspect(|error| report.stop(error));
        Ok((report, ran))
    }
}
