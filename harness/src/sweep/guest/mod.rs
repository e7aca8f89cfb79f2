//! The sweep's jobs, which run in the agent.

mod baseline;
mod costs;
mod process;
mod rig;
mod routines;
mod seen;
mod survey;
mod trial;
pub(crate) mod worker;

pub use self::{
    costs::Costs,
    rig::Injection,
    seen::*,
    survey::{Execution, Reach, Request, Survey},
    trial::Try,
};
