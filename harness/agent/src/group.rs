//! The processes of one workload, as the agent sees them.

use std::{
    io::Write,
    process::{Child, ChildStdout, Command},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rdmalab_protocol::{
    Error, LONGEST_LINE, Result,
    workload::{self, Conditions, Event, Limit, Problem, Quirk, Spec},
};

use crate::{
    agent::Agent,
    conditions::Imposed,
    task::{self, DONE},
};

/// Started, and held back from their first verb until [`Group::run`]. Dropping kills them.
pub(crate) struct Group {
    children: Killer,
    outputs: Vec<(u32, ChildStdout)>,
    /// Lifted once the processes are gone.
    imposed: Imposed,
}

/// Ends a group's processes from another thread.
#[derive(Clone, Default)]
pub(crate) struct Killer(Arc<Mutex<Vec<Child>>>);

impl Killer {
    /// Sends SIGKILL to every process.
    pub(crate) fn kill(&self) {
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
    pub(crate) fn spawn(agent: &Agent, spec: &Spec) -> Result<Self> {
        let mut conditions = spec.conditions.clone();
        if workload::find(&spec.name).is_some_and(|found| found.quirk == Some(Quirk::OneObject)) {
            conditions.cgroup_objects.get_or_insert(Limit::Of(1));
        }
        Self::start(agent, spec, &conditions, Agent::workload_command)
    }

    /// Outside that cgroup.
    pub(crate) fn bystander(agent: &Agent, spec: &Spec) -> Result<Self> {
        Self::start(
            agent,
            spec,
            &Conditions::default(),
            Agent::bystander_command,
        )
    }

    fn start(
        agent: &Agent,
        spec: &Spec,
        conditions: &Conditions,
        command: fn(&Agent) -> Command,
    ) -> Result<Self> {
        spec.validate().map_err(Error::BadInput)?;
        let imposed = Imposed::new(agent, conditions)?;
        let wired = Spec {
            wiring: imposed.wiring.clone(),
            ..spec.clone()
        };
        let task = task::Task::Record(Box::new(wired), agent.device().into());
        let mut group = Self {
            children: Killer::default(),
            outputs: Vec::new(),
            imposed,
        };
        for _ in 0..spec.processes {
            let mut command = command(agent);
            group.imposed.apply(&mut command);
            let mut child = task.spawn(command)?;
            let output = child.stdout.take().expect("stdout is piped");
            group.outputs.push((child.id(), output));
            group.children.lock().push(child);
        }
        Ok(group)
    }

    /// The processes' ids.
    pub(crate) fn pids(&self) -> Vec<u32> {
        self.outputs.iter().map(|(pid, _)| *pid).collect()
    }

    /// A handle that can kill the processes.
    pub(crate) fn killer(&self) -> Killer {
        self.children.clone()
    }

    /// Lets the workload go, and passes on what it sees until every process has done its work or
    /// died. The processes then idle, with their devices closed, until [`Group::finish`].
    pub(crate) fn run(&mut self, emit: &(dyn Fn(Event) + Sync)) {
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
    pub(crate) fn finish(mut self) {
        // One that floods would wait for ever for a reader.
        self.outputs.clear();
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

fn relay(pid: u32, output: &mut ChildStdout, emit: &(dyn Fn(Event) + Sync)) {
    let mut detail = "the workload's process ended before its work did".into();
    for line in crate::quota::lines(output, "the workload", LONGEST_LINE) {
        match line {
            Ok(line) if line == DONE => return,
            // Providers print their own remarks here too.
            Ok(line) => serde_json::from_str(&line).into_iter().for_each(emit),
            Err(flood) => detail = flood.to_string(),
        }
    }
    let kind = Problem::Died;
    emit(Event::Problem { pid, kind, detail });
}
