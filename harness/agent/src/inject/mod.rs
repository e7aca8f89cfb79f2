//! Arms faults in the target's kernel.

mod code;
mod fails;
mod files;
mod injector;
pub(crate) mod module;
mod optin;
mod site;
pub(crate) mod symbols;

pub use self::{
    code::Code,
    files::KernelFiles,
    injector::{Counts, Injector},
    optin::OptIn,
};
pub(crate) use self::{
    fails::Fails,
    site::{Inspector, Refusal},
};
