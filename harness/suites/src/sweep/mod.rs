//! From what a sweep saw to its findings.

pub mod bisection;
pub mod changes;
pub mod compare;
pub mod debugger;
pub mod git;
pub mod journal;
pub mod judge;
pub mod merge;
pub mod planning;
pub mod save;
pub mod since;
mod source_lines;
pub mod stages;
pub mod sweeper;
pub mod symptom;
pub mod waiver;
