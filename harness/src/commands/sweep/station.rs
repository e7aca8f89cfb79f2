//! One target that runs cases, and is replaced when a case has spoilt it.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use rdmalab_agent::{
    device::Device,
    inject::{KernelFiles, OptIn},
    sweep::{
        abilities::{Abilities, Assess},
        costs::Costs,
        rig::Injection,
        survey::Survey,
        trial::Try,
    },
};
use rdmalab_analysis::sweep::{
    journal::Identity,
    symptom::{Examiner, Outcome, Symptom},
};
use rdmalab_lab::Target;
use rdmalab_protocol::{
    Error, Machine, Result, TracerCommand,
    sweep::{FaultKind, Planned, Reach},
};
use rdmatrace_kmod::file::Catalogue;

use super::source_lines;
use crate::options::Common;

const DEADLINE: Duration = Duration::from_secs(600);
/// A lock that is left spinning silences the guest, and may do so in many cases.
const SILENCE: Duration = Duration::from_secs(30);

/// What every station of a sweep shares.
pub struct Equipment<'a> {
    pub common: &'a Common,
    tracer: TracerCommand,
    pub device: Device,
    pub abilities: Abilities,
    /// The error says why this kernel cannot fail functions.
    optin: Result<OptIn, String>,
    debug_files: Catalogue,
    /// A real host must be reset before it is used again.
    is_spoilt: AtomicBool,
}

/// On the instruction clock a time-out costs no time, and runs repeat closely.
fn machine(checks_memory: bool) -> Machine {
    Machine {
        checks_memory,
        ..Machine::instructions()
    }
}

impl<'a> Equipment<'a> {
    /// Also gives the first target, which it has asked.
    pub fn new(common: &'a Common) -> Result<(Self, Target)> {
        let mut target = common.boot(machine(true))?;
        let (optin, device) = (
            target.optin().map_err(|error| error.to_string()),
            target.device().clone(),
        );
        let assess = Assess {
            fails_functions: optin.is_ok(),
        };
        let (abilities, debug_folders) = match target.kernel() {
            Some(kernel) => {
                let abilities = assess.of(
                    &KernelFiles::of(kernel)?,
                    device.driver(),
                    kernel.key.clone(),
                )?;
                (abilities, kernel.debug_folders().into())
            }
            None => (target.ask(assess, DEADLINE)?, Vec::new()),
        };
        let equipment = Self {
            common,
            tracer: common.tracer()?,
            device,
            abilities,
            optin,
            debug_files: Catalogue::of(&debug_folders),
            is_spoilt: AtomicBool::new(false),
        };
        Ok((equipment, target))
    }

    fn boot(&self, checks_memory: bool) -> Result<Target> {
        match self.is_spoilt.swap(false, Ordering::Relaxed) {
            true => self.common.reboot(machine(checks_memory)),
            false => self.common.boot(machine(checks_memory)),
        }
    }

    /// Why this target cannot make the fault.
    pub fn refusal(&self, fault: FaultKind) -> Option<&str> {
        match fault {
            FaultKind::Function => self.optin.as_ref().err().map(String::as_str),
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

    pub fn costs(&self, workloads: Vec<String>) -> Result<BTreeMap<String, u64>> {
        self.boot(false)?.ask(Costs { workloads }, DEADLINE)
    }
}

pub struct Station<'a> {
    equipment: &'a Equipment<'a>,
    running: Option<Running>,
}

struct Running {
    target: Target,
    is_used: bool,
    injects: bool,
}

impl From<Target> for Running {
    fn from(mut target: Target) -> Self {
        target.set_silence(SILENCE);
        Self {
            target,
            is_used: false,
            injects: false,
        }
    }
}

impl<'a> Station<'a> {
    pub fn new(equipment: &'a Equipment, target: Option<Target>) -> Self {
        Self {
            equipment,
            running: target.map(Running::from),
        }
    }

    /// An idle guest on the instruction clock keeps a core busy.
    pub fn shut_down(&mut self) {
        self.running = None;
    }

    /// A real host that cannot be reset only gets a new agent.
    pub fn start_afresh(&mut self) {
        self.shut_down();
        let can_reset = self.equipment.common.hosts.reset_command.is_some();
        self.equipment
            .is_spoilt
            .fetch_or(can_reset, Ordering::Relaxed);
    }

    pub fn is_clean(&self) -> bool {
        self.running.as_ref().is_none_or(|running| !running.is_used)
    }

    fn take(&mut self) -> Result<Running> {
        let boot = || self.equipment.boot(true).map(Running::from);
        self.running.take().map_or_else(boot, Ok)
    }

    /// `all` has every case that this station may get.
    pub fn attempt(&mut self, planned: &Planned, all: &[Planned], traced: bool) -> Result<Outcome> {
        let (equipment, case) = (self.equipment, &planned.case);
        let mut running = self.take()?;
        let opens = case.fault == FaultKind::Function && !running.injects;
        let injection = |optin: &OptIn| Injection {
            optin: optin.clone(),
            faults: all
                .iter()
                .filter_map(|other| other.case.function_fault())
                .collect(),
        };
        let job = Try {
            case: case.clone(),
            tracer: traced.then(|| equipment.tracer.clone()),
            fails_allocations: equipment.abilities.allocations.is_ok(),
            injection: equipment
                .optin
                .as_ref()
                .ok()
                .filter(|_| opens)
                .map(injection),
        };
        (running.is_used, running.injects) = (true, running.injects || opens);
        let driver = equipment.device.driver();
        let examiner = Examiner { planned, driver };
        let mut outcome = match running.target.ask(job, DEADLINE) {
            Ok(seen) => examiner.examine(&seen),
            Err(Error::TargetLost { what, .. }) => {
                examiner.examine_loss(&what, &running.target.console())
            }
            Err(error) => return Err(error),
        };
        match outcome.symptoms.iter().any(Symptom::is_fatal) {
            true => equipment.is_spoilt.store(true, Ordering::Relaxed),
            false => self.running = Some(running),
        }
        for symptom in &mut outcome.symptoms {
            symptom.text = source_lines::annotate(&symptom.text, &equipment.debug_files);
        }
        Ok(outcome)
    }

    pub fn survey(&mut self, workload: &str) -> Result<Reach> {
        let mut running = self.take()?;
        running.is_used = true;
        let job = Survey {
            workload: workload.into(),
            fails_allocations: self.equipment.abilities.allocations.is_ok(),
            code: self
                .equipment
                .optin
                .as_ref()
                .ok()
                .map(|optin| optin.code.clone()),
        };
        let reach = running.target.ask(job, DEADLINE)?;
        self.running = Some(running);
        Ok(reach)
    }
}

impl Equipment<'_> {
    /// With no workload chosen.
    pub fn identity(&self) -> Result<Identity> {
        Ok(Identity {
            rdmalab: env!("CARGO_PKG_VERSION").into(),
            build: self.abilities.build.clone(),
            provider: self.device.provider.to_string(),
            tracer: Some(self.common.tracer()?.text()),
            workloads: Vec::new(),
            sites: Vec::new(),
            core: false,
        })
    }
}
