//! The one executor of trials, for every command.

mod audit;
mod execution;
mod job;
mod leaks;
mod program;
mod relay;
mod second_device;
mod survey;
mod workload;

pub(crate) use job::run;
