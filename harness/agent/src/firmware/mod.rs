//! mlx5 in the lab: the real drivers, on the model of their firmware.

mod audit;
mod build;
mod faults;
mod parts;
pub(crate) mod process;

pub use parts::{Parts, kernel_arguments};
pub use process::main;

pub(crate) use self::{audit::Baseline, faults::Armed};
