//! The processes of one workload, as the agent sees them.

use std::{
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, ChildStdout, Command},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{
    Event, Problem, Spec,
    catalog::{self, Quirk},
    process,
};
use crate::{
    agent::Agent,
    error::{Context, Error, Result},
};

/// Started, and held back from their first verb until [`Group::run`]. Dropping kills them.
pub struct Group {
    children: Killer,
    outputs: Vec<(u32, BufReader<ChildStdout>)>,
    object_limit: Option<ObjectLimit>,
}

/// Ends a group's processes from another thread.
#[derive(Clone, Default)]
pub struct Killer(Arc<Mutex<Vec<Child>>>);

impl Killer {
    pub fn kill(&self) {
        for child in self.lock().iter_mut() {
            // It has already ended, if this fails.
            let _ = child.kill();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Child>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Group {
    /// In the cgroup that faults reach.
    pub fn spawn(agent: &Agent, spec: &Spec) -> Result<Self> {
        let mut group = Self::start(agent, spec, Agent::workload_command)?;
        if catalog::find(&spec.name).is_some_and(|found| found.quirk == Some(Quirk::OneObject)) {
            group.object_limit = Some(ObjectLimit::of_one(agent)?);
        }
        Ok(group)
    }

    /// Outside that cgroup.
    pub fn bystander(agent: &Agent, spec: &Spec) -> Result<Self> {
        Self::start(agent, spec, Agent::bystander_command)
    }

    fn start(agent: &Agent, spec: &Spec, command: fn(&Agent) -> Command) -> Result<Self> {
        spec.validate().map_err(Error::BadInput)?;
        let task = process::Task::Record(spec.clone(), agent.device().into());
        let mut group = Self {
            children: Killer::default(),
            outputs: Vec::new(),
            object_limit: None,
        };
        for _ in 0..spec.processes {
            let mut child = task.spawn(command(agent))?;
            let output = child.stdout.take().expect("stdout is piped");
            group.outputs.push((child.id(), BufReader::new(output)));
            group.children.lock().push(child);
        }
        Ok(group)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.outputs.iter().map(|(pid, _)| *pid).collect()
    }

    pub fn killer(&self) -> Killer {
        self.children.clone()
    }

    /// Lets the workload go, and passes on what it sees until every process has done its work or
    /// died. The processes then idle, with their devices closed, until [`Group::finish`].
    pub fn run(&mut self, emit: &(dyn Fn(Event) + Sync)) {
        for child in self.children.lock().iter_mut() {
            if let Some(input) = &mut child.stdin {
                // A process that is gone is reported by its reader.
                let _ = input.write_all(b"\n");
            }
        }
        std::thread::scope(|scope| {
            for (pid, output) in &mut self.outputs {
                scope.spawn(|| relay(*pid, output, emit));
            }
        });
    }

    /// Lets the processes exit, and waits until they have.
    pub fn finish(self) {
        let mut children = std::mem::take(&mut *self.children.lock());
        for child in &mut children {
            child.stdin = None;
        }
        for child in &mut children {
            let _ = child.wait();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.children.kill();
        // A process can be stuck in a broken driver, so the wait must not hold up the agent.
        for mut child in self.children.lock().drain(..) {
            std::thread::spawn(move || child.wait());
        }
    }
}

fn relay(pid: u32, output: &mut impl BufRead, emit: &(dyn Fn(Event) + Sync)) {
    for line in output.lines().map_while(|line| line.ok()) {
        if line == process::DONE {
            return;
        }
        // Providers print their own remarks here too.
        if let Ok(event) = serde_json::from_str(&line) {
            emit(event);
        }
    }
    emit(Event::Problem {
        pid,
        kind: Problem::Died,
        detail: "the workload's process ended before its work did".into(),
    });
}

/// A limit on the workload cgroup's RDMA objects, lifted on drop.
struct ObjectLimit {
    file: PathBuf,
    device: String,
}

impl ObjectLimit {
    fn of_one(agent: &Agent) -> Result<Self> {
        let limit = Self {
            file: agent.workload_cgroup().path().join("rdma.max"),
            device: agent.device().name.clone(),
        };
        limit.set("1").or_cannot_run("set the cgroup's rdma.max")?;
        Ok(limit)
    }

    fn set(&self, objects: &str) -> std::io::Result<()> {
        std::fs::write(&self.file, format!("{} hca_object={objects}", self.device))
    }
}

impl Drop for ObjectLimit {
    fn drop(&mut self) {
        // It fails only if the device or the cgroup is gone, and the limit with it.
        let _ = self.set("max");
    }
}
