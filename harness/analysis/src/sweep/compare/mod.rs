//! What differs between the sweeps of two releases.

mod anchor;
mod diff;
mod matching;
mod pairing;

pub use self::{anchor::*, diff::*, matching::*, pairing::*};
