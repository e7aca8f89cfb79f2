//! What a journal's observations add up to.

use serde::{Serialize, de::DeserializeOwned};

use crate::observation::Observation;

/// Takes one kind of observation, as it arrives or from a saved journal.
pub trait Observer: Send + 'static {
    /// The journal's name in a result folder.
    const FILE: &'static str;
    /// One line of the journal.
    type Observation: Serialize + DeserializeOwned;

    /// Takes the next observation.
    fn observe(&mut self, observation: Self::Observation);

    /// What this journal keeps of the runner's own account of trials and tracers.
    fn adopt(_: Observation) -> Option<Self::Observation> {
        None
    }
}

impl Observer for Vec<Observation> {
    const FILE: &'static str = "observations.jsonl";
    type Observation = Observation;

    fn observe(&mut self, observation: Observation) {
        self.push(observation);
    }

    fn adopt(observation: Observation) -> Option<Observation> {
        Some(observation)
    }
}

impl Observer for Vec<crate::overhead::Observation> {
    const FILE: &'static str = "overhead.jsonl";
    type Observation = crate::overhead::Observation;

    fn observe(&mut self, observation: Self::Observation) {
        self.push(observation);
    }
}
