//! Makes the calls of a sweep's sequences and races, in a worker.

mod player;
mod race;

pub(crate) use race::{Played, play};
