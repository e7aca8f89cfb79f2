//! The model of mlx5's firmware, as a process in the guest.

mod parts;
pub(crate) mod process;

pub use parts::{Parts, kernel_arguments};
pub use process::main;
