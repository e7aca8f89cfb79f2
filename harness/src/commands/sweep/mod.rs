//! `rdmalab sweep`, `compare` and `merge`, and the replay of findings.

mod cases;
pub mod command;
pub mod compare;
pub mod group;
pub mod merge;
pub mod replay;
pub mod save;
pub mod source_lines;
mod stages;
pub mod summary;
