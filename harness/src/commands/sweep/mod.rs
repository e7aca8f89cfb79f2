//! `rdmalab sweep`, `compare`, `merge` and `bisect`, and the replay of findings.

pub mod bisect;
mod cases;
pub mod command;
pub mod compare;
mod debugger;
mod git;
pub mod group;
pub mod merge;
pub mod replay;
pub mod save;
mod since;
pub mod source_lines;
mod stages;
pub mod summary;
