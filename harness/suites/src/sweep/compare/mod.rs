//! What differs between the sweeps of two releases. Every step is a look-up, so that the time is
//! linear in the sweeps' size.

mod anchor;
mod diff;
mod index;
mod matching;
mod pairing;

pub use self::diff::{compare, regressions};
