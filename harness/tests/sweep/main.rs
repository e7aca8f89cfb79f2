//! Sweeps: judging, comparing and merging made-up journals, and resuming them.

mod bisecting;
mod comparing;
mod examining;
mod grouping;
mod judging;
mod likeness;
mod made_up;
mod merging;
mod planning;
mod resuming;
mod searching;
