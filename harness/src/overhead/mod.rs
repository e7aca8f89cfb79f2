//! What a tracer costs: the benchmark and the gate.

mod rows;

pub use rows::{Details, Row, Unit};

use crate::error::Result;

#[derive(clap::Subcommand, Debug)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {}
    }
}

pub fn serve(_request: &mut crate::agent::Request) -> Option<Result<()>> {
    None
}
