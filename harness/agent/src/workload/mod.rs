//! The verbs calls of the built-in workloads, which run in processes of their own.

pub mod exhausted;
pub mod lifecycle;
pub mod link;
pub mod mishap;
pub mod misuse;
pub mod pair;
pub mod passes;
pub mod probing;
pub mod recorder;
pub mod requested;
pub mod session;
pub mod transfer;
