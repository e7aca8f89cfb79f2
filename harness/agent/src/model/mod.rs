//! The model of mlx5's firmware, as a process in the guest.

pub(crate) mod key_cache;
mod parts;
pub(crate) mod process;

pub use parts::{Parts, kernel_arguments};
pub use process::main;
