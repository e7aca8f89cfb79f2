//! The one executor of trials, for every command.

mod absorbed;
mod audit;
mod execution;
mod job;
mod leaks;
mod program;
mod registration;
mod relay;
mod script;
mod second_device;
mod survey;
mod workload;

pub(crate) use job::run;
