//! Sweeps: judging, comparing and merging made-up journals, and sweeping in real guests.

mod bisecting;
#[path = "../common/mod.rs"]
mod common;
mod comparing;
mod examining;
mod guests;
mod judging;
mod likeness;
mod made_up;
mod merging;
mod planning;
