//! Targets, and the runner that boots them, runs trials on them and keeps the journal.
//!
//! A target is a byte stream to an agent, in a QEMU guest or on a real host.

#![warn(unreachable_pub)]

// These ignore a closed pipe, so that a run is still saved when its reader has left.
#[macro_use(eprintln)]
extern crate anstream;

mod board;
mod console;
mod copies;
mod error;
mod guest;
mod guests;
mod host;
mod initramfs;
mod interrupt;
mod journal;
mod kvm;
mod link;
mod monitor;
mod place;
mod qemu;
mod runner;
mod session;
mod shares;
mod snapshots;
mod source;
pub mod stale_code;
mod strategy;
mod target;
mod tsc;
mod userland;

pub use self::{
    error::kernel_error,
    guests::Guests,
    interrupt::is_raised as interrupted,
    journal::Journal,
    link::InputSender,
    place::{Launcher, LinkEnd, Place},
    qemu::Qemu,
    runner::{Runner, survived},
    shares::HostAccess,
    source::{Targets, own_program},
    strategy::*,
    target::Target,
};
