//! The faults that come while data flows, and how each is taken back.

use std::{fs, mem, thread, time::Duration};

use rdmalab_protocol::{Context, Fault, FaultKind, Firing, Mechanism, Result, cannot_run};
use rdmatrace_nldev::{device_index, restrack};

use super::injector::Injector;
use crate::{agent::Agent, clock::monotonic_ns, removal::Removal, stuck::Hang, system::run};

/// How long data flows before the faults, and after them.
const FLOW: Duration = Duration::from_millis(2);

const OTHER_NAME: &str = "rdmalab_renamed";

fn rename(from: &str, to: &str) -> Result<()> {
    run(&format!("rdma dev set {from} name {to}"))
}

#[derive(Default)]
pub(crate) struct Traffic {
    armed: Vec<FaultKind>,
    is_waiting: bool,
    has_fired: bool,
    firings: Vec<Firing>,
    removal: Option<Removal>,
}

impl Traffic {
    /// Whether a fault has yet to fire.
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Makes every armed fault.
    pub(crate) fn fire(&mut self, agent: &Agent) -> Result<()> {
        (self.is_waiting, self.has_fired) = (false, true);
        thread::sleep(FLOW);
        for (index, kind) in self.armed.iter().enumerate() {
            match kind {
                FaultKind::KillUnderTraffic => agent.cgroup.kill_all()?,
                FaultKind::RemoveDevice => self.removal = Some(Removal::begin(&agent.device.name)),
                FaultKind::RemoveAddress => agent.device.set_address(false)?,
                FaultKind::RenameDevice => rename(&agent.device.name, OTHER_NAME)?,
                other => {
                    return cannot_run!("the agent cannot make the fault {other}");
                }
            }
            self.firings.push(Firing::new(index, monotonic_ns()));
        }
        thread::sleep(FLOW);
        Ok(())
    }

    /// Puts the device back as it was, once the workload has closed it.
    pub(crate) fn restore(&mut self, agent: &mut Agent) -> Result<Option<Hang>> {
        if !self.has_fired {
            return Ok(None);
        }
        if self.armed.contains(&FaultKind::RemoveAddress) {
            agent.device.set_address(true)?;
        }
        if self.armed.contains(&FaultKind::RenameDevice) {
            rename(OTHER_NAME, &agent.device.name)?;
        }
        match self.removal.take().map(Removal::finish).transpose()? {
            Some(Some(hang)) => Ok(Some(hang)),
            Some(None) => agent.device.add().map(|()| None),
            None => agent.device.await_usable().map(|()| None),
        }
    }
}

/// Whether a program in the workloads' cgroup has a QP that is ready to send. A built-in workload
/// says so itself.
pub(crate) fn is_flowing(agent: &Agent) -> bool {
    let threads =
        fs::read_to_string(agent.cgroup.path().join("cgroup.threads")).unwrap_or_default();
    let qps = device_index(&agent.device.name)
        .and_then(restrack::qps)
        .unwrap_or_default();
    qps.iter()
        .any(|qp| qp.is_ready_to_send && threads.lines().any(|tid| tid.parse() == Ok(qp.thread)))
}

impl Injector for Traffic {
    fn arm(&mut self, agent: &Agent, faults: &[Fault], _: u64) -> Result<()> {
        let device = &agent.device;
        for fault in faults {
            fault
                .kind()
                .refusal(device.is_ours, device.link_is_ours)
                .map_or(Ok(()), Err)
                .or_cannot_run(&fault.source)?;
        }
        *self = Self {
            armed: faults.iter().map(Fault::kind).collect(),
            is_waiting: !faults.is_empty(),
            ..Self::default()
        };
        Ok(())
    }

    fn disarm(&mut self) {
        self.is_waiting = false;
    }

    fn firings(&mut self) -> Vec<Firing> {
        mem::take(&mut self.firings)
    }

    fn counts(&mut self) -> Result<Vec<(u64, Mechanism)>> {
        Ok(vec![
            (self.has_fired.into(), Mechanism::Agent);
            self.armed.len()
        ])
    }
}
