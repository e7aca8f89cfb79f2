//! When and where a record was made, and for which job.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The fields that every record has, apart from `ready` and `stats`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stamp {
    /// RFC 3339, in UTC. It and the host are empty in a record that was saved without them.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub time: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub host: Arc<str>,
    /// The real user id of the record's process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
}

/// What a process is part of. Any of these may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_step: Option<String>,
    /// The Kubernetes pod's UID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// The pod's host name. A pod on the node's network has none of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_name: Option<String>,
    /// The runtime's id of the container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// The process descends from the `rdmatrace bundle` that started this tracer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub descendant: bool,
}

impl Job {
    /// What the job's processes on all hosts have in common.
    pub fn name(&self) -> Option<&str> {
        // Operators name a job's pods as train-master-0 and train-worker-7.
        let stem = self.pod_name.as_deref().map(|name| {
            let numbered = name
                .rsplit_once('-')
                .filter(|(_, end)| end.parse::<u32>().is_ok());
            let name = numbered.map_or(name, |(stem, _)| stem);
            let roles = ["-master", "-worker", "-launcher"];
            roles
                .iter()
                .find_map(|role| name.strip_suffix(role))
                .unwrap_or(name)
        });
        self.slurm_job.as_deref().or(stem).or(self.pod.as_deref())
    }
}
