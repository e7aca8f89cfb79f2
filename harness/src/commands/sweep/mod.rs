//! `rdmalab sweep`, `compare`, `merge` and `bisect`, and the replay of findings.

pub mod bisect;
pub mod command;
pub mod compare;
pub mod merge;
pub mod replay;
pub mod summary;
