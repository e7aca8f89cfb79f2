//! Runs one case of a sweep, and examines what it showed.

use std::sync::Arc;

use rdmalab_agent::{
    device::Device,
    inject::{KernelFiles, OptIn},
    instruments::{Equip, Injection},
    job::Job,
    sweep::{
        abilities::{Abilities, Assess},
        survey::Survey,
        trial::Try,
    },
};
use rdmalab_analysis::sweep::{
    journal::{Identity, Start},
    symptom::{Examiner, Outcome},
};
use rdmalab_lab::Runner;
use rdmalab_protocol::{
    Error, Machine, Result, TracerCommand, Wait,
    sweep::{FaultKind, Planned, Reach},
};
use rdmatrace_kmod::file::Catalogue;

use super::source_lines;
use crate::options::Common;

/// The driver under test, and what its kernel lets a sweep do.
pub struct Sweeper {
    /// How a journal of it starts, with no workload or site chosen.
    pub start: Start,
    pub abilities: Abilities,
    device: Device,
    tracer: TracerCommand,
    debug_files: Catalogue,
}

impl Sweeper {
    /// Also gives the runner whose target it has asked.
    pub fn assess(common: &Common) -> Result<(Self, Runner)> {
        // On the instruction clock a time-out costs no time, and runs repeat closely.
        let mut runner = common.runner(Machine {
            checks_memory: true,
            ..Machine::instructions()
        })?;
        runner.set_silence(Wait::SweepSilence);
        let (target, tracer) = (runner.target()?, common.tracer()?);
        let device = target.device().clone();
        let deadline = Assess.deadline(&target.limits());
        let (abilities, debug_folders) = match target.kernel() {
            Some(kernel) => (
                Abilities::of(
                    &KernelFiles::of(kernel)?,
                    device.driver(),
                    kernel.key.clone(),
                ),
                kernel.debug_folders().into(),
            ),
            None => (target.ask(Assess, deadline)?, Vec::new()),
        };
        let mut start = Start {
            identity: Identity {
                rdmalab: env!("CARGO_PKG_VERSION").into(),
                build: abilities.build.clone(),
                provider: device.provider.to_string(),
                tracer: Some(tracer.text()),
                workloads: Vec::new(),
                sites: Vec::new(),
                core: false,
            },
            shard: None,
            environment: target.environment().clone(),
            seed: common.seed,
            strict: true,
            waivers: Vec::new(),
            options: common.replay_options(),
        };
        let functions = abilities.functions.as_ref().ok();
        start.environment.hardware.mechanism =
            functions.and_then(|(optin, _)| optin.mechanisms.first().copied());
        let debug_files = Catalogue::of(&debug_folders);
        Ok((
            Self {
                start,
                abilities,
                device,
                tracer,
                debug_files,
            },
            runner,
        ))
    }

    fn optin(&self) -> Option<&OptIn> {
        Some(&self.abilities.functions.as_ref().ok()?.0)
    }

    /// Why this target cannot make the fault.
    pub fn refusal(&self, fault: FaultKind) -> Option<&str> {
        match fault {
            FaultKind::Function => self.abilities.functions.as_ref().err().map(String::as_str),
            FaultKind::Firmware if !self.start.environment.hardware.device_model => {
                Some("only the lab's model of mlx5's firmware refuses commands on request")
            }
            FaultKind::RemoveDevice if !self.device.is_ours => {
                Some("only a device that rdmalab made is removed")
            }
            FaultKind::RemoveAddress if !self.device.link_is_ours => {
                Some("only an address that rdmalab added is removed")
            }
            _ if fault.is_at_allocation() => self
                .abilities
                .allocations
                .as_ref()
                .err()
                .map(String::as_str),
            _ => None,
        }
    }

    /// What the injector needs for these cases.
    pub fn injection<'a>(
        &self,
        cases: impl Iterator<Item = &'a Planned>,
    ) -> Option<Arc<Injection>> {
        Some(Arc::new(Injection {
            optin: self.optin()?.clone(),
            faults: cases.filter_map(|one| one.case.function_fault()).collect(),
        }))
    }

    pub fn attempt(
        &self,
        runner: &mut Runner,
        planned: &Planned,
        injection: &Option<Arc<Injection>>,
        traced: bool,
    ) -> Result<Outcome> {
        let case = planned.case.clone();
        runner.equip(Equip {
            tracer: traced.then(|| self.tracer.clone()),
            injection: injection
                .clone()
                .filter(|_| case.fault == FaultKind::Function),
        });
        let examiner = Examiner {
            planned,
            driver: self.device.driver(),
        };
        let (allocator, mut examined) = (self.abilities.allocations.clone().ok(), None);
        let loss = runner.attempt(Try { case, allocator }, |seen| {
            examined = Some(examiner.examine(&seen));
            Ok(())
        })?;
        let outcome = loss.map(|loss| examiner.examine_loss(&loss)).or(examined);
        let mut outcome =
            outcome.ok_or_else(|| Error::CannotRun("a case gave no answer".into()))?;
        if !outcome.is_safe() {
            runner.condemn();
        }
        for symptom in &mut outcome.symptoms {
            symptom.text = source_lines::annotate(&symptom.text, &self.debug_files);
        }
        Ok(outcome)
    }

    pub fn survey(&self, runner: &mut Runner, workload: &str) -> Result<Reach> {
        runner.ask(Survey {
            workload: workload.into(),
            allocator: self.abilities.allocations.clone().ok(),
            code: self.optin().map(|optin| optin.code.clone()),
        })
    }
}
