//! What every suite is given by the command line.

use rdmalab_lab::{Runner, Targets};
use rdmalab_protocol::{Machine, TracerCommand};

/// Where trials run, and under which tracer.
#[derive(Clone)]
pub struct Setting {
    pub targets: Targets,
    pub tracer: TracerCommand,
    /// Decides every random choice.
    pub seed: u64,
    /// The command-line options that repeat a trial in this setting.
    pub options: Vec<String>,
}

impl Setting {
    /// A runner whose guests are such a machine. It boots nothing yet.
    pub fn runner(&self, machine: Machine) -> Runner {
        Runner::new(self.targets.clone(), machine)
    }
}
