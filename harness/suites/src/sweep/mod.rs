//! From what a sweep saw to its findings.

pub mod bisect;
pub mod bisection;
pub mod changes;
pub mod compare;
mod debugger;
pub mod defects;
pub mod entry;
pub mod examiner;
pub mod git;
pub mod journal;
pub mod judge;
pub mod merge;
mod observed;
pub mod order;
pub mod planning;
mod read;
pub mod replay;
pub mod save;
mod scope;
pub mod search;
pub mod since;
mod source_lines;
pub mod strategy;
pub mod sweeper;
pub mod symptom;
pub mod waiver;
