//! The tracer under test. All that the harness knows of it is what it prints.

mod output;
mod process;

pub(crate) use process::Tracer;
