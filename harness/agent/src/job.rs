//! Work that the host sends to an agent.

use std::time::Duration;

use rdmalab_protocol::{Limits, Result, Wait};
use serde::{Serialize, de::DeserializeOwned};

use crate::agent::Agent;

/// A request that runs on the target and streams its observations back as they arise.
pub trait Job: Serialize + DeserializeOwned {
    /// Names the job on the wire.
    const NAME: &'static str;
    /// What the job sends back.
    type Event: Serialize + DeserializeOwned;

    /// How long the host lets it take.
    fn deadline(&self, limits: &Limits) -> Duration {
        limits.of(Wait::Job)
    }

    /// Runs inside the agent. `emit` may be called from any thread.
    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Self::Event) + Sync)) -> Result<()>;
}
