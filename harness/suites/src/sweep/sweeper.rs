//! Runs one case of a sweep, and examines what it showed.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use rdmalab_lab::Runner;
use rdmalab_modules::KernelFiles;
use rdmalab_protocol::{
    Error, Facts, InjectorModules, Machine, Result, TracerCommand, Wait,
    job::{Equip, Injection},
    sweep::{Abilities, Assess, Case, Exit, FaultKind, Planned, Reach, Rig, Survey, Try},
};
use rdmatrace_kmod::file::Catalogue;

use super::{
    journal::{Identity, Start},
    source_lines,
    symptom::{Examiner, Outcome},
};
use crate::Setting;

/// The driver under test, and what its kernel lets a sweep do.
pub struct Sweeper {
    /// How a journal of it starts, with no workload or site chosen.
    pub start: Start,
    pub abilities: Abilities,
    facts: Facts,
    tracer: TracerCommand,
    pub(super) debug_files: Catalogue,
    /// The error exits that are watched and have not run, and those that have run since they were last taken.
    exits: Mutex<(BTreeSet<String>, Vec<String>)>,
    /// A debug kernel scans for lost memory after each case, which takes most of a case's time.
    pub scans_memory: bool,
}

impl Sweeper {
    /// Also gives the runner whose target it has asked.
    pub fn assess(setting: &Setting) -> Result<(Self, Runner)> {
        // On the instruction clock a time-out costs no time, and runs repeat closely.
        let mut runner = setting.runner(Machine {
            checks_memory: true,
            ..Machine::instructions()
        });
        runner.set_silence(Wait::SweepSilence);
        let kernel = setting.targets.kernel();
        let target = thread::scope(|scope| {
            // Building the injector takes as long as booting. The abilities find it cached, or say why not.
            if let Some(kernel) = &kernel {
                scope.spawn(|| rdmalab_modules::injector::without_code(&KernelFiles::of(kernel)?));
            }
            runner.target()
        })?;
        let tracer = setting.tracer.clone();
        let (facts, driver) = (
            target.facts().clone(),
            &target.environment().hardware.driver.clone(),
        );
        let (abilities, debug_folders) = match kernel {
            Some(kernel) => (
                rdmalab_modules::abilities::of(&KernelFiles::of(kernel)?, driver),
                kernel.debug_folders().into(),
            ),
            None => (runner.ask(Assess)?, Vec::new()),
        };
        let mut start = Start {
            identity: Identity {
                rdmalab: rdmalab_protocol::version().into(),
                build: facts.environment.hardware.build.clone(),
                provider: facts.environment.provider.to_string(),
                tracer: Some(tracer.text()),
                workloads: Vec::new(),
                sites: Vec::new(),
                core: false,
                command: Vec::new(),
                changed: None,
            },
            shard: None,
            environment: facts.environment.clone(),
            seed: setting.seed,
            strict: true,
            waivers: Vec::new(),
            options: setting.options.clone(),
        };
        let functions = abilities.functions.as_ref().ok();
        start.environment.hardware.mechanism =
            functions.and_then(|(injector, _)| injector.mechanisms.first().copied());
        let debug_files = Catalogue::of(&debug_folders);
        Ok((
            Self {
                start,
                abilities,
                facts,
                tracer,
                debug_files,
                exits: Mutex::default(),
                scans_memory: false,
            },
            runner,
        ))
    }

    /// Watches the driver's error exits on the targets that boot from now on, and gives them all.
    pub(super) fn watch_exits(&self, reached: &BTreeSet<String>) -> Vec<Exit> {
        let places = self.abilities.exits.iter().map(|exit| exit.place.clone());
        self.exits().0 = places.filter(|place| !reached.contains(place)).collect();
        source_lines::place_exits(&self.abilities.exits, &self.debug_files)
    }

    /// The places of the exits that have run for the first time since the last call.
    pub(super) fn take_reached(&self) -> Vec<String> {
        std::mem::take(&mut self.exits().1)
    }

    fn exits(&self) -> std::sync::MutexGuard<'_, (BTreeSet<String>, Vec<String>)> {
        self.exits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn rig(&self, runner: &Runner, watches_exits: bool) -> Rig {
        if !runner.is_fresh() {
            return Rig::default();
        }
        Rig {
            allocator: self.abilities.allocations.clone().ok(),
            kprobes: self.abilities.kprobes.clone(),
            exits: self
                .exits()
                .0
                .iter()
                .filter(|_| watches_exits)
                .cloned()
                .collect(),
            scans_memory: self.scans_memory,
        }
    }

    fn injector(&self) -> Option<&InjectorModules> {
        Some(&self.abilities.functions.as_ref().ok()?.0)
    }

    /// Why this target cannot make the fault.
    pub fn refusal(&self, fault: FaultKind) -> Option<&str> {
        match fault {
            FaultKind::Function => self.abilities.functions.as_ref().err().map(String::as_str),
            FaultKind::Firmware if !self.start.environment.hardware.device_model => {
                Some("only the lab's model of mlx5's firmware refuses commands on request")
            }
            FaultKind::RemoveDevice if !self.facts.owns_device => {
                Some("only a device that rdmalab made is removed")
            }
            FaultKind::RemoveAddress if !self.facts.owns_link => {
                Some("only an address that rdmalab added is removed")
            }
            FaultKind::Copy if self.abilities.kprobes.is_none() => {
                Some("the kprobe module does not build for this kernel")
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
            injector: self.injector()?.clone(),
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
            driver: &self.facts.environment.hardware.driver,
        };
        // The tracer probes the same instructions. A guest that has no memory seldom lasts, and
        // on mlx5 the probes would double the time to start the next.
        let is_brief =
            case.fault == FaultKind::Allocations && self.start.environment.hardware.device_model;
        let (rig, mut examined) = (self.rig(runner, !traced && !is_brief), None);
        let loss = runner.attempt(Try { case, rig }, |seen| {
            let (pending, reached) = &mut *self.exits();
            reached.extend(seen.exits.iter().filter_map(|place| pending.take(place)));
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

    pub fn survey(&self, runner: &mut Runner, control: &Case) -> Result<Reach> {
        // A skipped function says little about a user's program.
        let injector = self.injector().filter(|_| control.command.is_empty());
        runner.ask(Survey {
            control: control.clone(),
            rig: self.rig(runner, true),
            code: injector.map(|injector| injector.code.clone()),
        })
    }
}
