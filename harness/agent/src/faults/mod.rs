//! The injectors, one for each family of faults.

mod arguments;
mod firmware;
mod functions;
mod injector;
mod inspector;
pub(crate) mod memory;
pub(crate) mod module;
pub(crate) mod optin;
mod set;
pub(crate) mod symbols;
pub(crate) mod traffic;

pub use self::functions::rule;
pub(crate) use self::{inspector::Inspector, set::Faults};
