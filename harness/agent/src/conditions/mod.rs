//! Brings conditions about on the target, and puts everything back.

mod changes;
mod impose;
mod network;
mod watch;

pub(crate) use impose::Imposed;
