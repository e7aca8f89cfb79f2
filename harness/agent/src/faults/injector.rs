//! What every injector can do.

use rdmalab_protocol::{Fault, Firing, Mechanism, Result};

use crate::agent::Agent;

/// Makes one family of faults. A firing names its fault by its place among those given to `arm`.
pub(super) trait Injector {
    /// Replaces the armed faults, or says why this target cannot make them. The tracer is ready by now.
    fn arm(&mut self, agent: &Agent, faults: &[Fault], seed: u64) -> Result<()>;

    /// Stops the faults. Their firings and counts can still be read.
    fn disarm(&mut self);

    /// The firings since the last call.
    fn firings(&mut self) -> Vec<Firing>;

    /// For each fault, how often its site was reached and the mechanism that it was armed with.
    fn counts(&mut self) -> Result<Vec<(u64, Mechanism)>>;

    /// How many firings could not be reported since the faults were armed.
    fn dropped(&mut self) -> Result<u64> {
        Ok(0)
    }
}
