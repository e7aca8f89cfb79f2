//! Targets, and the runner that boots them, runs trials on them and keeps the journal.
//!
//! A target is a byte stream to an agent, in a QEMU guest or on a real host.

// These ignore a closed pipe, so that a run is still saved when its reader has left.
#[macro_use(eprintln)]
extern crate anstream;

mod console;
mod error;
mod guest;
mod host;
mod initramfs;
mod interrupt;
mod kvm;
mod link;
mod place;
mod qemu;
mod session;
mod target;
mod tsc;

pub use self::{
    console::*, error::*, guest::*, host::*, initramfs::*, interrupt::*, kvm::*, link::*, place::*,
    qemu::*, session::*, target::*, tsc::*,
};
