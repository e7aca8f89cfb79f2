//! `rdmalab sweep`, `compare` and `merge`, and the replay of findings.

pub mod command;
pub mod compare;
pub mod crew;
pub mod group;
pub mod merge;
pub mod replay;
pub mod save;
pub mod source_lines;
pub mod station;
pub mod summary;
