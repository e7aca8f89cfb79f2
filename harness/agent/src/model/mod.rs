//! The model of mlx5's firmware, as a process in the guest.

pub(crate) mod key_cache;
pub(crate) mod process;

pub use process::main;
