//! What a sweep must know of a target's kernel and driver before it plans.

use std::time::Duration;

use rdmalab_protocol::{
    Limits, Mechanism, Result, Wait,
    sweep::{Errnos, Exit},
};
use serde::{Deserialize, Serialize};

use super::testbed::Allocator;
use crate::{
    agent::Agent,
    inject::{Code, KernelFiles, OptIn},
    job::Job,
};

pub(crate) const ALLOCATION_OPTIONS: [&str; 3] =
    ["FAILSLAB", "FAIL_PAGE_ALLOC", "FUNCTION_ERROR_INJECTION"];

/// The faults that a kernel lets a sweep make.
#[derive(Serialize, Deserialize)]
pub struct Abilities {
    /// The error says why this kernel cannot fail allocations.
    pub allocations: Result<Allocator, String>,
    /// The error says why it cannot fail functions.
    pub functions: Result<(OptIn, Errnos), String>,
    /// The injector's modules, if the kprobe module is among them. Copies and exits need it.
    pub kprobes: Option<OptIn>,
    /// Empty if they cannot be watched.
    pub exits: Vec<Exit>,
}

/// On a real host this is a job, since the kernel's files are there.
#[derive(Serialize, Deserialize)]
pub struct Assess;

impl Abilities {
    /// Those of the kernel that has these files, with this driver's module.
    pub fn of(files: &KernelFiles, driver: &str) -> Self {
        let mut exits = Vec::new();
        let analyse = |mut optin: OptIn| {
            let stack = files.stack(driver)?;
            optin.code = Code::of(&stack);
            exits = super::exits::of(&stack, driver, &optin.code);
            Ok((optin, super::errnos::of(&stack, driver)))
        };
        let modules = OptIn::without_code(files);
        let kprobes = modules
            .clone()
            .ok()
            .filter(|optin| optin.mechanisms.contains(&Mechanism::Kprobe));
        let allocations = match (files.require(&ALLOCATION_OPTIONS), &modules) {
            (Ok(()), _) => Ok(Allocator::Failslab),
            _ if kprobes.is_some() => Ok(Allocator::Kprobe),
            (Err(lack), Err(error)) => Err(format!("{lack}, and {error}")),
            (Err(lack), Ok(_)) => Err(lack),
        };
        let functions = modules.and_then(analyse);
        Self {
            allocations,
            exits: if kprobes.is_some() { exits } else { Vec::new() },
            kprobes,
            functions: functions.map_err(|error| error.to_string()),
        }
    }
}

impl Job for Assess {
    const NAME: &'static str = "sweep.assess";
    type Event = Abilities;

    fn deadline(&self, limits: &Limits) -> Duration {
        limits.of(Wait::LongJob)
    }

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Abilities) + Sync)) -> Result<()> {
        let (files, driver) = (KernelFiles::running()?, agent.device().driver());
        emit(Abilities::of(&files, driver));
        Ok(())
    }
}
