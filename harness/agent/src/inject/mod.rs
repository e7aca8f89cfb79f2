//! Arms faults in the target's kernel.

mod code;
mod fails;
mod files;
mod injector;
mod optin;
mod site;
mod symbols;

pub use self::{code::*, fails::*, files::*, injector::*, optin::*, site::*, symbols::*};
