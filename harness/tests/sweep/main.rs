//! Sweeps: judging, comparing and merging made-up journals, and sweeping in real guests.

#[path = "../common/mod.rs"]
mod common;
mod comparing;
mod guests;
mod judging;
mod made_up;
mod merging;
