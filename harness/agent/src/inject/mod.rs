//! Makes the functions of the target's kernel return early.

pub(crate) mod firmware;
mod injector;
pub(crate) mod module;
pub(crate) mod optin;
mod site;
pub(crate) mod symbols;

pub use self::injector::rule;
pub(crate) use self::{
    injector::{Counts, Injector},
    site::Inspector,
};
