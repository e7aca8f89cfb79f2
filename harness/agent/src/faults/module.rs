//! Loads and unloads the injector's kernel modules.

use std::ffi::CString;

use nix::kmod::{DeleteModuleFlags, delete_module, init_module};
use rdmalab_modules::Module;
use rdmalab_protocol::{Context, Result};

/// Dropping it unloads the module.
pub(crate) struct Loaded(Module<'static>);

/// Loads the module's image, in place of one that a killed agent has left.
pub(crate) fn load(module: Module<'static>, image: &[u8]) -> Result<Loaded> {
    unload(module);
    match init_module(image, c"") {
        // A module that could not be unloaded has probes in place, and serves this caller as well.
        Ok(()) | Err(nix::Error::EEXIST) => Ok(Loaded(module)),
        Err(error) => Err(error).or_cannot_run(format_args!("cannot load {}.ko", module.0)),
    }
}

/// Unloads the module, unless it is absent or in use.
pub(crate) fn unload(module: Module) {
    let name = CString::new(module.0).expect("the name has no NUL");
    let _ = delete_module(&name, DeleteModuleFlags::O_NONBLOCK);
}

impl Drop for Loaded {
    fn drop(&mut self) {
        unload(self.0);
    }
}
