//! One target that runs cases, and is replaced when a case has spoilt it.

use std::{collections::BTreeMap, time::Duration};

use rdmalab_kernel::Kernel;
use rdmatrace::code::file::Catalogue;

use super::{
    case::FaultKind,
    guest::{Costs, Injection, Reach, Survey, Try},
    plan::Planned,
    source_lines,
    symptom::{Examiner, Outcome, Symptom},
};
use crate::{
    accuracy::OptIn,
    agent::tracer::TracerCommand,
    cli::common::Common,
    error::{Error, Result},
    job::Job,
    target::{Machine, Target, kernel_error},
};

const DEADLINE: Duration = Duration::from_secs(600);
/// A lock that is left spinning silences the guest, and may do so in many cases.
const SILENCE: Duration = Duration::from_secs(30);
const ALLOCATION_OPTIONS: [&str; 3] = ["FAILSLAB", "FAIL_PAGE_ALLOC", "FUNCTION_ERROR_INJECTION"];

/// What every station of a sweep shares.
pub struct Equipment<'a> {
    common: &'a Common,
    tracer: TracerCommand,
    pub kernel: Kernel,
    debug_files: Catalogue,
    /// Each error says why this kernel cannot make such faults.
    pub allocations: Result<(), String>,
    pub optin: Result<OptIn, String>,
}

impl<'a> Equipment<'a> {
    pub fn new(common: &'a Common) -> Result<Self> {
        let (tracer, kernel) = (common.tracer()?, common.kernel()?);
        let mut allocations = Ok(());
        for option in ALLOCATION_OPTIONS {
            if !kernel.has_option(option).map_err(kernel_error)? {
                allocations = Err(format!("kernel {} lacks CONFIG_{option}", kernel.release));
            }
        }
        Ok(Self {
            common,
            tracer,
            debug_files: Catalogue::of(&kernel.debug_folders()),
            allocations,
            optin: OptIn::prepare(&kernel).map_err(|error| error.to_string()),
            kernel,
        })
    }

    /// On the instruction clock a time-out costs no time, and runs repeat closely.
    pub fn boot(&self, checks_memory: bool) -> Result<Target> {
        let mut target = self.common.boot(Machine {
            checks_memory,
            ..Machine::instructions()
        })?;
        target.set_silence(SILENCE);
        Ok(target)
    }

    /// Why this kernel cannot make the fault.
    pub fn refusal(&self, fault: FaultKind) -> Option<&String> {
        match fault {
            FaultKind::Function => self.optin.as_ref().err(),
            _ => self
                .allocations
                .as_ref()
                .err()
                .filter(|_| fault.is_at_allocation()),
        }
    }

    pub fn costs(&self, workloads: Vec<String>) -> Result<BTreeMap<String, u64>> {
        only(&mut self.boot(false)?, Costs { workloads })
    }
}

fn only<J: Job>(target: &mut Target, job: J) -> Result<J::Event> {
    let event = target.collect(job, DEADLINE)?.pop();
    event.ok_or_else(|| Error::CannotRun(format!("{} gave no answer", J::NAME)))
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
    fn from(target: Target) -> Self {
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
            fails_allocations: equipment.allocations.is_ok(),
            injection: equipment
                .optin
                .as_ref()
                .ok()
                .filter(|_| opens)
                .map(injection),
        };
        (running.is_used, running.injects) = (true, running.injects || opens);
        let driver = equipment.common.provider.module();
        let examiner = Examiner { planned, driver };
        let mut outcome = match only(&mut running.target, job) {
            Ok(seen) => examiner.examine(&seen),
            Err(Error::TargetLost { what, .. }) => {
                examiner.examine_loss(&what, &running.target.console())
            }
            Err(error) => return Err(error),
        };
        if !outcome.symptoms.iter().any(Symptom::is_fatal) {
            self.running = Some(running);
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
            fails_allocations: self.equipment.allocations.is_ok(),
            code: self
                .equipment
                .optin
                .as_ref()
                .ok()
                .map(|optin| optin.code.clone()),
        };
        let reach = only(&mut running.target, job)?;
        self.running = Some(running);
        Ok(reach)
    }
}
