//! Builds the injector's modules for one kernel.

use rdmalab_protocol::{Allocator, CodeFacts, Error, InjectorModules, Mechanism, Result};

use crate::{
    files::KernelFiles,
    module::{KPROBE, OPT_IN},
};

/// Builds the modules on first use. Says why if this kernel cannot inject.
pub fn prepare(kernel: &KernelFiles, driver: &str) -> Result<InjectorModules> {
    let module = without_code(kernel)?;
    let code = crate::code::of(&kernel.stack(driver)?);
    Ok(InjectorModules { code, ..module })
}

/// Builds the injector's modules, and reads none of the RDMA modules.
pub fn without_code(kernel: &KernelFiles) -> Result<InjectorModules> {
    let cannot = |why| Error::CannotRun(format!("no fault can be injected: {why}"));
    let has = |option| kernel.require(&[option]).is_ok();
    kernel.require(&["KPROBES", "MODULES"]).map_err(cannot)?;
    let lacking = || {
        cannot(format!(
            "there are no headers for kernel {}",
            kernel.release
        ))
    };
    let tree = kernel.headers.as_ref().ok_or_else(lacking)?;
    let list_module = has("FUNCTION_ERROR_INJECTION").then(|| OPT_IN.image(kernel, tree));
    let list_module = list_module.transpose()?;
    let kprobe_module = match KPROBE.image(kernel, tree) {
        Err(error) if list_module.is_none() => return Err(error),
        built => built.ok(),
    };
    let offered = [
        (list_module.is_some() && has("BPF_KPROBE_OVERRIDE")).then_some(Mechanism::Override),
        list_module.as_ref().map(|_| Mechanism::FmodRet),
        kprobe_module.as_ref().map(|_| Mechanism::Kprobe),
    ];
    Ok(InjectorModules {
        allocator: allocator(kernel).or_else(|lack| {
            kprobe_module
                .as_ref()
                .map(|_| Allocator::Kprobe)
                .ok_or(lack)
        }),
        list_module,
        kprobe_module,
        mechanisms: offered.into_iter().flatten().collect(),
        code: CodeFacts::default(),
    })
}

/// The kernel's own fault injection, or the option that it lacks for that.
pub fn allocator(kernel: &KernelFiles) -> Result<Allocator, String> {
    let options = ["FAILSLAB", "FAIL_PAGE_ALLOC", "FUNCTION_ERROR_INJECTION"];
    kernel.require(&options).map(|()| Allocator::Failslab)
}
