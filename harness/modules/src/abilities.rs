//! What a sweep must know of a target's kernel and driver before it plans.

use rdmalab_protocol::{InjectorModules, Mechanism, sweep::Abilities};

use crate::files::KernelFiles;

/// Those of the kernel that has these files, with this driver's module.
pub fn of(files: &KernelFiles, driver: &str) -> Abilities {
    let mut exits = Vec::new();
    let analyse = |mut injector: InjectorModules| {
        let stack = files.stack(driver)?;
        injector.code = crate::code::of(&stack);
        exits = super::exits::of(&stack, driver, &injector.code);
        Ok((injector, super::errnos::of(&stack, driver)))
    };
    let modules = crate::injector::without_code(files);
    let kprobes = modules
        .clone()
        .ok()
        .filter(|injector| injector.mechanisms.contains(&Mechanism::Kprobe));
    let allocations = match &modules {
        Ok(modules) => modules.allocator.clone(),
        Err(error) => {
            crate::injector::allocator(files).map_err(|lack| format!("{lack}, and {error}"))
        }
    };
    let functions = modules.and_then(analyse);
    Abilities {
        allocations,
        exits: if kprobes.is_some() { exits } else { Vec::new() },
        kprobes,
        functions: functions.map_err(|error| error.to_string()),
    }
}
