//! When and where a record was made, and for which job.

use std::{borrow::Cow, sync::Arc};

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
    /// A task of an array as Slurm shows it, such as `5_7`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_array_task: Option<String>,
    /// How often Slurm has requeued the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm_restart: Option<u32>,
    /// The pod's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// What owns the pod, as `KIND/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// The Kubernetes pod's UID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// As the kubelet names the pod, or else its host name.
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
    pub fn name(&self) -> Option<Cow<'_, str>> {
        if let Some(id) = self.slurm_array_task.as_ref().or(self.slurm_job.as_ref()) {
            return Some(id.into());
        }
        if let Some(namespace) = &self.namespace {
            let name = [&self.workload, &self.pod_name, &self.pod]
                .into_iter()
                .flatten()
                .next()?;
            return Some(format!("{namespace}/{name}").into());
        }
        // Where no runtime was asked, only the host name is known. Kubeflow's operators name a job's
        // pods as train-master-0 and train-worker-7. Without the role, a number shows nothing: bert-1
        // and bert-2 may be two jobs.
        let stem = |name| {
            let (rest, _) =
                str::rsplit_once(name, '-').filter(|(_, end)| end.parse::<u32>().is_ok())?;
            ["-master", "-worker", "-launcher"]
                .iter()
                .find_map(|role| rest.strip_suffix(role))
        };
        let name = self
            .pod_name
            .as_deref()
            .map(|name| stem(name).unwrap_or(name));
        name.or(self.pod.as_deref()).map(Into::into)
    }
}
