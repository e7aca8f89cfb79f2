//! Work that the host sends to an agent.

use rdmalab_protocol::Result;
use serde::{Serialize, de::DeserializeOwned};

use crate::agent::Agent;

/// A request that runs on the target and streams its observations back as they arise.
pub trait Job: Serialize + DeserializeOwned {
    /// Names the job on the wire.
    const NAME: &'static str;
    type Event: Serialize + DeserializeOwned;

    /// Runs inside the agent. `emit` may be called from any thread.
    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Self::Event) + Sync)) -> Result<()>;
}
