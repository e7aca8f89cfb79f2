//! The job of a process, from its cgroup and the few variables that the kernel side sends.

use std::{collections::BTreeMap, sync::Arc};

use rdmatrace_model::job::Job;
use rustc_hash::FxHashMap;

use super::{
    cgroup, files,
    pods::{Pod, Pods},
};

/// In each of two generations, of the processes that have ended or have no device.
const REMEMBERED: usize = 1792;
/// The best first: a launcher such as torchrun starts several ranks in one Slurm task.
const RANKS: [&str; 5] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
];

const SLURM: [&str; 5] = [
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_RESTART_COUNT",
];

/// The process that a thread belongs to.
pub(crate) fn process_of(thread: u32) -> Option<u32> {
    status(thread, "Tgid:")
}

fn status(thread: u32, key: &str) -> Option<u32> {
    files::words(&files::text(format!("/proc/{thread}/status"))?, key)
        .next()?
        .parse()
        .ok()
}

/// What the kernel side says of a process before its variables.
#[derive(Clone, Default)]
pub(crate) struct Introduction {
    /// Tells it from an earlier process of its number.
    pub cgroup: Option<Arc<str>>,
    /// That of its UTS namespace.
    pub host_name: Box<str>,
    pub uid: u32,
    pub is_descendant: bool,
    /// It has been introduced before, and has not ended since.
    pub is_repeated: bool,
}

#[derive(Clone, Default)]
struct Process {
    known: Introduction,
    pod: Option<Arc<Pod>>,
    /// The values of [`SLURM`].
    slurm: [Option<u32>; 5],
    /// With the place of its variable in [`RANKS`].
    rank: Option<(usize, u32)>,
}

/// What is known of the processes that have opened a device or failed a call.
#[derive(Default)]
pub(crate) struct Jobs {
    recent: [FxHashMap<u32, Process>; 2],
    /// Those that have opened a device and not ended, however long they run.
    running: FxHashMap<u32, Process>,
    pods: Pods,
}

impl Jobs {
    /// Starts anew with a process. Gives a warning if its pod cannot be named.
    pub(crate) fn begin(&mut self, pid: u32, known: Introduction) -> Result<(), String> {
        let uid = of_cgroup(known.cgroup.as_deref().unwrap_or_default()).pod;
        let asked = uid.map_or(Ok(None), |uid| self.pods.get(&uid));
        let pod = asked.clone().unwrap_or_default();
        // Its variables follow, and a record may be due before they have all come again.
        let before = self
            .find(pid, known.cgroup.as_deref())
            .filter(|_| known.is_repeated);
        let before = before.cloned().unwrap_or_default();
        self.remember(
            pid,
            Process {
                pod,
                known,
                ..before
            },
        );
        asked
            .map(drop)
            .map_err(|why| format!("records of pods lack their namespace and workload: {why}"))
    }

    /// The same for a process that was running before the tracer, from /proc.
    pub(crate) fn adopt(&mut self, pid: u32) -> Result<(), String> {
        let Some(uid) = status(pid, "Uid:") else {
            return Ok(());
        };
        let cgroup = cgroup::of_process(pid).map(Into::into);
        self.begin(
            pid,
            Introduction {
                cgroup,
                uid,
                ..Introduction::default()
            },
        )
    }

    fn remember(&mut self, pid: u32, process: Process) {
        if self.recent[0].len() >= REMEMBERED {
            self.recent.swap(0, 1);
            self.recent[0].clear();
        }
        self.recent[0].insert(pid, process);
    }

    /// Keeps a process until [`Jobs::release`].
    pub(crate) fn keep(&mut self, pid: u32) {
        let process = self
            .recent
            .iter()
            .find_map(|generation| generation.get(&pid));
        self.running
            .extend(process.map(|process| (pid, process.clone())));
    }

    /// Lets a process that has ended be forgotten in time. Its retries may be reported yet.
    pub(crate) fn release(&mut self, pid: u32) {
        if let Some(process) = self
            .running
            .remove(&pid)
            .filter(|_| !self.recent[0].contains_key(&pid))
        {
            self.remember(pid, process);
        }
    }

    /// Takes one `NAME=VALUE`. Only numbers are kept.
    pub(crate) fn learn(&mut self, pid: u32, variable: &str) -> Option<()> {
        let (process, (name, value)) = (self.recent[0].get_mut(&pid)?, variable.split_once('=')?);
        let value = value.parse().ok()?;
        match SLURM.iter().position(|known| *known == name) {
            Some(at) => process.slurm[at] = Some(value),
            None => {
                let place = RANKS.iter().position(|known| *known == name)?;
                process.rank = process
                    .rank
                    .filter(|old| old.0 < place)
                    .or(Some((place, value)));
            }
        }
        Some(())
    }

    fn find(&self, pid: u32, cgroup: Option<&str>) -> Option<&Process> {
        let process = self
            .recent
            .iter()
            .chain([&self.running])
            .find_map(|generation| generation.get(&pid));
        process.filter(|process| process.known.cgroup.as_deref() == cgroup)
    }

    pub(crate) fn user_of(&self, pid: u32, cgroup: Option<&str>) -> Option<u32> {
        Some(self.find(pid, cgroup)?.known.uid)
    }

    /// `host` is this machine's own name.
    pub(crate) fn of(&self, pid: u32, cgroup: Option<&str>, host: &str) -> Option<Job> {
        let mut job = of_cgroup(cgroup.unwrap_or_default());
        if let Some(process) = self.find(pid, cgroup) {
            // A process can set its variables, and not its cgroup.
            let [id, step, array, task, _] = process.slurm.map(|id| id.map(|id| id.to_string()));
            // Users know a job by its number, which a cgroup named by a SLUID does not give.
            if job
                .slurm_job
                .as_deref()
                .is_none_or(|name| is_sluid(name) && id.is_some())
            {
                (job.slurm_job, job.slurm_step) = (id.clone(), job.slurm_step.or(step));
            }
            if id.is_some() && job.slurm_job == id {
                job.slurm_array_task = array
                    .zip(task)
                    .map(|(array, task)| format!("{array}_{task}"));
                job.slurm_restart = process.slurm[4].filter(|&count| count > 0);
            }
            job.descendant = process.known.is_descendant;
            job.rank = process.rank.map(|rank| rank.1);
            let own_name = &*process.known.host_name;
            job.pod_name =
                (job.pod.is_some() && ![host, ""].contains(&own_name)).then(|| own_name.into());
            if let Some(pod) = &process.pod {
                (job.namespace, job.pod_name) =
                    (Some(pod.namespace.clone()), Some(pod.name.clone()));
                job.workload = pod.workload.clone();
            }
        }
        (job != Job::default()).then_some(job)
    }
}

/// The job of a process that is still there, from its cgroup and its variables.
pub(crate) fn of_living(cgroup: Option<&str>, variables: &BTreeMap<String, String>) -> Job {
    let mut job = of_cgroup(cgroup.unwrap_or_default());
    let numbered = job.slurm_job.clone().filter(|name| !is_sluid(name));
    job.slurm_job = numbered
        .or(variables.get("SLURM_JOB_ID").cloned())
        .or(job.slurm_job);
    job
}

/// From 26.05 Slurm names a job's cgroup by `s` and 13 digits of Crockford's base 32.
fn is_sluid(name: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit() || (c.is_ascii_uppercase() && !"ILOU".contains(c));
    (name.strip_prefix('s')).is_some_and(|rest| rest.len() == 13 && rest.chars().all(is_digit))
}

/// Reads the paths that Slurm makes, and those of the kubelet's two cgroup drivers.
fn of_cgroup(path: &str) -> Job {
    let mut job = Job::default();
    let is_id = |id: &&str| {
        !id.is_empty()
            && id
                .chars()
                .all(|c| c.is_ascii_hexdigit() || "-_".contains(c))
    };
    for part in path.split('/') {
        let bare = part.trim_end_matches(".slice").trim_end_matches(".scope");
        if path.contains("slurm") {
            let id = part
                .strip_prefix("job_")
                .filter(|id| id.parse::<u32>().is_ok())
                .or(is_sluid(part).then_some(part));
            job.slurm_job = job.slurm_job.or(id.map(Into::into));
            job.slurm_step = job.slurm_step.or(part
                .strip_prefix("step_")
                .filter(|_| job.slurm_job.is_some())
                .map(Into::into));
        }
        if job.pod.is_some() {
            job.container =
                job.container
                    .or(bare.rsplit(['-', ':']).next().filter(is_id).map(Into::into));
        } else if path.contains("kubepods") {
            let uid = bare.rsplit_once("pod").map(|(_, uid)| uid).filter(is_id);
            job.pod = uid.map(|uid| uid.replace('_', "-"));
        }
    }
    job
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_job_is_not_forgotten_for_many_short_processes() {
        let mut jobs = Jobs::default();
        jobs.begin(1, Introduction::default()).unwrap();
        jobs.learn(1, "RANK=3");
        jobs.keep(1);
        (2..10_000).for_each(|pid| jobs.begin(pid, Introduction::default()).unwrap());
        assert_eq!(jobs.of(1, None, "a").unwrap().rank, Some(3));
        jobs.release(1);
        assert!(jobs.running.is_empty() && jobs.of(1, None, "a").is_some());
    }

    #[test]
    fn a_process_keeps_its_job_as_it_opens_another_device_and_its_successor_does_not() {
        let mut jobs = Jobs::default();
        jobs.begin(1, Introduction::default()).unwrap();
        jobs.learn(1, "SLURM_JOB_ID=3");
        for is_repeated in [true, false] {
            jobs.begin(
                1,
                Introduction {
                    is_repeated,
                    ..Introduction::default()
                },
            )
            .unwrap();
            assert_eq!(jobs.of(1, None, "a").is_some(), is_repeated);
        }
    }

    #[test]
    fn jobs_come_from_cgroups_and_numbers_from_variables() {
        let pod = json!({"pod": "0a1b-2c3d", "pod_name": "train-worker-3", "container": "9f8e7d", "rank": 5});
        for (cgroup, variables, expected) in [
            (
                "/system.slice/slurmstepd.scope/job_41/step_2/user/task_0",
                "SLURM_JOB_ID=9 SLURM_PROCID=1 RANK=8",
                json!({"slurm_job": "41", "slurm_step": "2", "rank": 8}),
            ),
            (
                "/user.slice",
                "SLURM_JOB_ID=9 SLURM_STEP_ID=0 RANK=secret",
                json!({"slurm_job": "9", "slurm_step": "0"}),
            ),
            (
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0a1b_2c3d.slice/cri-containerd-9f8e7d.scope",
                "RANK=5",
                pod.clone(),
            ),
            (
                "/kubepods/besteffort/pod0a1b-2c3d/9f8e7d",
                "PMI_RANK=5",
                pod,
            ),
            (
                "/system.slice/slurmstepd.scope/job_6/step_0",
                "SLURM_JOB_ID=6 SLURM_ARRAY_JOB_ID=5 SLURM_ARRAY_TASK_ID=7 SLURM_RESTART_COUNT=1",
                json!({"slurm_job": "6", "slurm_step": "0", "slurm_array_task": "5_7", "slurm_restart": 1}),
            ),
            (
                "/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_batch/user/task_0",
                "SLURM_JOB_ID=9",
                json!({"slurm_job": "9", "slurm_step": "batch"}),
            ),
            (
                "/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_1",
                "",
                json!({"slurm_job": "s5K1KKYAYG5D00", "slurm_step": "1"}),
            ),
            ("/job_7/podcast", "", json!(null)),
        ] {
            let mut jobs = Jobs::default();
            let known = Introduction {
                cgroup: Some(cgroup.into()),
                host_name: "train-worker-3".into(),
                ..Introduction::default()
            };
            // No runtime knows these pods.
            let _ = jobs.begin(7, known);
            variables
                .split(' ')
                .for_each(|variable| _ = jobs.learn(7, variable));
            assert_eq!(json!(jobs.of(7, Some(cgroup), "node-a")), expected);
            assert_eq!(jobs.of(7, Some("/other"), "node-a"), None);
        }
    }
}
