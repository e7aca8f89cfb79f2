//! Verbs workloads. Each runs in processes of its own, so that a fault can reach it alone.

mod catalog;
pub mod conditions;
mod event;
mod exhausted;
mod group;
mod lifecycle;
pub(crate) mod link;
mod mishap;
mod misuse;
pub(crate) mod pair;
mod probing;
mod process;
mod recorder;
pub mod request;
mod requested;
pub(crate) mod session;
mod size;
mod spec;
mod transfer;

pub use catalog::{Kind, Workload, all, find, names};
pub use conditions::{Conditions, Imposed};
pub use event::{Call, Event, Problem};
pub use group::{Group, Killer};
pub(crate) use process::Task;
pub use process::main;
pub use request::Request;
pub use size::Size;
pub use spec::{Port, Spec};
