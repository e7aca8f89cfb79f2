//! From what a sweep saw to its findings.

pub mod bisection;
pub mod compare;
pub mod journal;
pub mod judge;
pub mod kernel_text;
pub mod merge;
pub mod symptom;
pub mod waiver;
