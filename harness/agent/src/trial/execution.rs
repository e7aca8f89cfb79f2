//! The steps that every trial shares.

use std::time::Duration;

use rdmalab_protocol::{
    Context, Ending, Error, Fault, Flood, Probes, Result, Trial,
    exec::{Console, Injected},
    kernel_log::is_complaint,
    workload::Quirk,
};

use super::{relay::Relay, second_device};
use crate::{
    agent::Agent, background::Background, device, faults::Faults, kernel_log::KernelLog,
    model::Baseline, probes::Watch, stuck::Hang, tracer::Tracer, worker::Workers,
};

/// Why a trial was cut short.
pub(super) enum Halt {
    Error(Error),
    Hang(Hang),
    /// The user's program printed too much.
    Command(Flood),
    /// The tracer printed too much.
    Tracer(Flood),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(super) type Step<T = ()> = Result<T, Halt>;

/// One trial, while it runs.
pub(super) struct Execution<'a> {
    pub agent: &'a mut Agent,
    pub tracer: &'a mut Option<Tracer>,
    pub faults: &'a mut Faults,
    pub watch: &'a mut Option<Watch>,
    pub trial: &'a Trial,
    pub seed: u64,
    pub console: Option<&'a Console>,
    pub relay: Relay<'a>,
    pub ending: Ending,
}

impl Execution<'_> {
    /// Whether it is an audit or a survey.
    pub(super) fn is_audit(&self) -> bool {
        self.trial.probes != Probes::Usual
    }

    /// Runs the workload under its faults, in processes of its own.
    pub(super) fn plainly(&mut self) -> Step {
        let (trial, mut kernel_log) = (self.trial, KernelLog::mark()?);
        let baseline = Baseline::take(&self.agent.device.name)?;
        let second = second_device::add(&trial.workload, &self.agent.device)?;
        let worked = self.under_faults(&trial.faults, |run| match trial.workload.is_program() {
            true => run.program(Duration::from_secs(trial.timeout_s.into())),
            false => run.own_processes(),
        });
        match worked {
            Err(Halt::Hang(hang)) => (self.ending.timed_out, self.ending.hang) = (true, Some(hang)),
            other => other?,
        }
        self.remove(second)?;
        if self.console.is_none() {
            self.settle()?;
        }
        let counts = self.faults.counts()?;
        self.ending.hits = counts.iter().map(|count| count.0).collect();
        self.ending.dropped = self.faults.dropped()?;
        if self.console.is_some() {
            for (index, (reached, mechanism)) in counts.into_iter().enumerate() {
                self.ending.injected.push(Injected {
                    site: trial.faults[index].site.to_string(),
                    reached,
                    fired: (self.ending.dropped == 0).then_some(self.relay.fired[index]),
                    mechanism: Some(mechanism),
                });
            }
        }
        self.ending.audit = baseline.map(Baseline::audit).transpose()?;
        self.ending.warnings = kernel_log.read();
        self.ending.warnings.retain(|line| is_complaint(line));
        Ok(())
    }

    fn own_processes(&mut self) -> Step {
        let (agent, spec) = (&*self.agent, &self.trial.workload);
        let mut workers = self.faults.launch(|| Workers::for_workload(agent, spec))?;
        for _ in (0..spec.processes).filter(|_| self.trial.bystander) {
            workers.add(agent.bystander_command(), true)?;
        }
        self.wherever_it_runs(|run| run.work(&mut workers, spec))?;
        self.exit(&mut workers)?;
        self.ending.signal = workers.signal;
        Ok(())
    }

    /// Arms the faults for as long as `work` takes, and then takes back what they did to the device.
    pub(super) fn under_faults(
        &mut self,
        faults: &[Fault],
        work: impl FnOnce(&mut Self) -> Step,
    ) -> Step {
        self.faults.arm(self.agent, faults, self.seed)?;
        let worked = work(self);
        self.faults.disarm();
        let polled = self.poll();
        if let Err(Halt::Hang(_)) = worked {
            return worked;
        }
        let restored = self.faults.traffic.restore(self.agent);
        worked.and(polled)?;
        restored?.map_or(Ok(()), |hang| Err(Halt::Hang(hang)))
    }

    /// Lets faults of memory reach every task during `work`, if the kernel's own threads do the workload's work.
    pub(super) fn wherever_it_runs<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Step<T>,
    ) -> Step<T> {
        let is_needed = [Quirk::InKernel, Quirk::Registers]
            .iter()
            .any(|&quirk| self.trial.workload.has(quirk));
        let reach = |run: &mut Self, is_everywhere| match run
            .faults
            .memory
            .as_mut()
            .filter(|_| is_needed)
        {
            Some(memory) => memory
                .allocations
                .reach_everywhere(is_everywhere)
                .or_cannot_run("cannot watch the kernel's threads"),
            None => Ok(()),
        };
        reach(self, true)?;
        let outcome = work(self);
        reach(self, false)?;
        outcome
    }

    /// Removes these devices.
    pub(super) fn remove(&self, names: impl IntoIterator<Item = String>) -> Step {
        for name in names {
            let removal = Background::begin(move || device::remove(&name));
            removal.finish(device::STUCK).map_err(Halt::Hang)??;
        }
        Ok(())
    }
}
