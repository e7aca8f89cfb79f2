//! The namespace, the name and the owning workload of each pod.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::{NODE_RUN, cri};

/// Where containerd, CRI-O, k3s and RKE2, and cri-dockerd listen, under `/run`.
const SOCKETS: [&str; 4] = [
    "containerd/containerd.sock",
    "crio/crio.sock",
    "k3s/containerd/containerd.sock",
    "cri-dockerd.sock",
];
/// Records wait while a runtime is asked, so one that is silent is left alone for a while.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_secs(30);
const REMEMBERED: usize = 1024;

/// The labels by which controllers know their pods, each with the kind of workload. An outer
/// controller comes before those that it makes: a JobSet makes Jobs, and so does an MPIJob.
const OWNERS: [(&str, &str); 10] = [
    ("jobset.sigs.k8s.io/jobset-name", "jobset"),
    (LEADER_WORKER_SET, "leaderworkerset"),
    ("ray.io/cluster", "raycluster"),
    ("training.kubeflow.org/job-name", "kubeflow"),
    ("volcano.sh/job-name", "volcano"),
    ("kueue.x-k8s.io/pod-group-name", "podgroup"),
    ("scheduling.x-k8s.io/pod-group", "podgroup"),
    ("batch.kubernetes.io/job-name", "job"),
    ("job-name", "job"),
    (STATEFUL_POD, "statefulset"),
];
const LEADER_WORKER_SET: &str = "leaderworkerset.sigs.k8s.io/name";
const LEADER_WORKER_GROUP: &str = "leaderworkerset.sigs.k8s.io/group-index";
const STATEFUL_POD: &str = "statefulset.kubernetes.io/pod-name";

pub(super) struct Pod {
    pub namespace: String,
    pub name: String,
    /// As `KIND/NAME`.
    pub workload: Option<String>,
}

fn workload(labels: &BTreeMap<String, String>) -> Option<String> {
    OWNERS.iter().find_map(|&(label, kind)| {
        let name = labels.get(label)?;
        Some(match label {
            // Each group of such a set works alone.
            LEADER_WORKER_SET => format!("{kind}/{name}-{}", labels.get(LEADER_WORKER_GROUP)?),
            // The controller names a pod by its set and its number.
            STATEFUL_POD => format!("{kind}/{}", name.rsplit_once('-')?.0),
            _ => format!("{kind}/{name}"),
        })
    })
}

/// The variable is the one that `crictl` takes.
fn sockets() -> Vec<PathBuf> {
    match env::var("CONTAINER_RUNTIME_ENDPOINT") {
        Ok(named) => vec![named.trim_start_matches("unix://").into()],
        Err(_) => (SOCKETS.iter().map(|name| Path::new(NODE_RUN).join(name)))
            .filter(|path| path.exists())
            .collect(),
    }
}

/// Asks each runtime in turn, since Docker's own containerd can be there beside the kubelet's runtime.
async fn ask(sockets: Vec<PathBuf>, uid: &str) -> Result<Option<Pod>, String> {
    let mut outcome = Err("no runtime's socket was found: set CONTAINER_RUNTIME_ENDPOINT".into());
    for socket in sockets {
        match cri::sandbox(&socket, uid).await {
            Ok(Some(cri::Sandbox { metadata, labels })) => {
                return Ok(Some(Pod {
                    namespace: metadata.namespace,
                    name: metadata.name,
                    workload: workload(&labels),
                }));
            }
            Ok(None) => outcome = Ok(None),
            Err(error) => outcome = outcome.map_err(|_| format!("{}: {error}", socket.display())),
        }
    }
    outcome
}

/// The tracer's own thread is inside a runtime already, and cannot wait there.
fn ask_and_wait(sockets: Vec<PathBuf>, uid: &str) -> Result<Option<Pod>, String> {
    let work = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let answer = async { tokio::time::timeout(PATIENCE, ask(sockets, uid)).await };
        (runtime.map_err(|error| error.to_string())?.block_on(answer))
            .map_err(|_| format!("the runtime gave no answer within {PATIENCE:?}"))?
    };
    super::on_own_thread(work).map_err(|error| error.to_string())?
}

/// What the runtime has said, by each pod's UID.
#[derive(Default)]
pub(super) struct Pods {
    known: FxHashMap<String, Option<Arc<Pod>>>,
    /// When the runtime last failed to answer.
    failed: Option<Instant>,
}

impl Pods {
    /// Gives the reason if the runtime could answer before, or was never asked, and now cannot.
    pub fn get(&mut self, uid: &str) -> Result<Option<Arc<Pod>>, String> {
        if let Some(known) = self.known.get(uid) {
            return Ok(known.clone());
        } else if self.failed.is_some_and(|failed| failed.elapsed() < PAUSE) {
            return Ok(None);
        }
        match ask_and_wait(sockets(), uid) {
            Ok(pod) => {
                if self.known.len() >= REMEMBERED {
                    self.known.clear();
                }
                self.failed = None;
                Ok(self
                    .known
                    .entry(uid.into())
                    .or_insert(pod.map(Arc::new))
                    .clone())
            }
            Err(why) => self
                .failed
                .replace(Instant::now())
                .map_or(Err(why), |_| Ok(None)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outermost_controller_owns_a_pod() {
        for (labels, owner) in [
            (
                "job-name=t-workers-0 jobset.sigs.k8s.io/jobset-name=t",
                Some("jobset/t"),
            ),
            (
                "batch.kubernetes.io/job-name=t-launcher training.kubeflow.org/job-name=t",
                Some("kubeflow/t"),
            ),
            (
                "leaderworkerset.sigs.k8s.io/name=t leaderworkerset.sigs.k8s.io/group-index=2 statefulset.kubernetes.io/pod-name=t-2-1",
                Some("leaderworkerset/t-2"),
            ),
            (
                "statefulset.kubernetes.io/pod-name=bert-1-12",
                Some("statefulset/bert-1"),
            ),
            ("app=train-worker pod-template-hash=5d9c", None),
        ] {
            let pairs = labels.split(' ').filter_map(|pair| pair.split_once('='));
            let labels = pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect();
            assert_eq!(workload(&labels).as_deref(), owner);
        }
    }

    #[test]
    fn a_runtime_that_is_gone_is_named() {
        let socket = tempfile::tempdir().unwrap().path().join("gone.sock");
        let why = ask_and_wait(vec![socket], "0a1b").err().unwrap();
        assert!(why.contains("gone.sock: No such file"), "{why}");
    }
}
