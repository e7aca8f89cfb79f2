//! The tests that boot guests. `cargo test` leaves them out, and `ci/test` runs them.

mod exec;
mod floods;
mod overhead;
mod privilege;
mod repro;
mod run;
mod sweep;
mod target;
mod workloads;
