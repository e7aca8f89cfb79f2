//! The faults that come while data flows, and how each is taken back.

use std::{fs, mem, path::Path, thread, time::Duration};

use rdmalab_devices::ModelOrder;
use rdmalab_protocol::{Context, Fault, FaultKind, Firing, Mechanism, Result, cannot_run};
use rdmatrace_nldev::{device_index, restrack};

use super::injector::Injector;
use crate::{
    agent::Agent,
    background::Background,
    clock::monotonic_ns,
    device::{self, Device, unload},
    model::model,
    software::NETDEV,
    stuck::Hang,
    system::run,
};

/// How long data flows before the faults, and after them.
const FLOW: Duration = Duration::from_millis(2);

const OTHER_NAME: &str = "rdmalab_renamed";

const OTHER_MAC: &str = "02:00:00:00:00:77";
/// It is too small for RoCE's usual path MTU, and for IPv6, whose GIDs therefore go.
const OTHER_MTU: u32 = 1000;

#[derive(Default)]
pub(crate) struct Traffic {
    armed: Vec<FaultKind>,
    is_waiting: bool,
    has_fired: bool,
    firings: Vec<Firing>,
    /// Whatever takes the device away, and may have to wait for its users.
    removal: Option<Background<Result<()>>>,
    /// The commands that take back the changes to the device and its interface.
    undoing: Vec<String>,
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
        let Device { name, netdev, .. } = agent.device.clone();
        let setting = |file: &str| {
            fs::read_to_string(format!("/sys/class/net/{netdev}/{file}")).or_cannot_run(&netdev)
        };
        for (index, kind) in self.armed.clone().into_iter().enumerate() {
            let mut change = |command: String, undoing: String| {
                run(&command).map(|()| self.undoing.push(undoing))
            };
            let mut set = |to: &str, back: &str| {
                change(
                    format!("ip link set {netdev} {to}"),
                    format!("ip link set {netdev} {}", back.trim()),
                )
            };
            let (name, module) = (name.clone(), agent.device.module.clone());
            match kind {
                FaultKind::KillUnderTraffic => agent.cgroup.kill_all()?,
                FaultKind::RemoveAddress => agent.device.set_address(false)?,
                FaultKind::RenameDevice => change(
                    format!("rdma dev set {name} name {OTHER_NAME}"),
                    format!("rdma dev set {OTHER_NAME} name {name}"),
                )?,
                FaultKind::LinkDown => set("down", "up")?,
                FaultKind::ChangeMtu => set(
                    &format!("mtu {OTHER_MTU}"),
                    &format!("mtu {}", setting("mtu")?),
                )?,
                FaultKind::ChangeMac => set(
                    &format!("address {OTHER_MAC}"),
                    &format!("address {}", setting("address")?),
                )?,
                FaultKind::RemoveDevice => {
                    self.removal = Some(Background::begin(move || device::remove(&name)))
                }
                FaultKind::ResetDevice => {
                    let (model, index) = (
                        model().expect("`arm` has checked it"),
                        device_index(&name).ok(),
                    );
                    model.ask(ModelOrder::Crash)?;
                    self.removal = Some(Background::begin(move || {
                        match model.await_recovery(&name, index) {
                            true => Ok(()),
                            false => {
                                cannot_run!("the driver did not recover {name} after its reset")
                            }
                        }
                    }))
                }
                FaultKind::RemoveLink => {
                    self.removal = Some(Background::begin(|| {
                        run(&format!("ip link delete {NETDEV}"))
                    }))
                }
                // A driver that cannot take its device from a program is in use until that has ended.
                FaultKind::UnloadDriver => {
                    self.removal = Some(Background::begin(move || unload(&module).or(Ok(()))))
                }
                other => return cannot_run!("the agent cannot make the fault {other}"),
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
        let (has, device) = (|kind| self.armed.contains(&kind), &mut agent.device);
        if has(FaultKind::RemoveAddress) {
            device.set_address(true)?;
        }
        self.undoing
            .drain(..)
            .rev()
            .try_for_each(|command| run(&command))?;
        if has(FaultKind::LinkDown) || has(FaultKind::ChangeMtu) {
            run(&format!(
                "ip address replace {}/64 dev {} nodad",
                device.ipv6, device.netdev
            ))?;
        }
        let Some(removal) = self.removal.take() else {
            return device.await_usable().map(|()| None);
        };
        if has(FaultKind::ResetDevice) {
            return match removal.finish("the device does not come back from its reset") {
                Ok(recovered) => recovered
                    .and_then(|()| model().map_or(Ok(()), |model| model.remake_link()))
                    .and_then(|()| device.await_usable())
                    .map(|()| None),
                Err(hang) => Ok(Some(hang)),
            };
        }
        let (gone, unloads) = (device.clone(), has(FaultKind::UnloadDriver));
        let outcome = removal.finish(device::STUCK).and_then(|begun| {
            Background::begin(move || begun.and_then(|()| await_end(&gone, unloads)))
                .finish(device::STUCK)
        });
        match outcome {
            Ok(ended) => ended?,
            Err(hang) => return Ok(Some(hang)),
        }
        if unloads {
            run(&format!("modprobe {}", device.module))?;
        }
        if has(FaultKind::RemoveLink) {
            device.remake_link()?;
        }
        device.add().map(|()| None)
    }
}

/// Unloads a driver that was in use until now, and waits for a device that goes in the background.
fn await_end(device: &Device, unloads: bool) -> Result<()> {
    if unloads && Path::new("/sys/module").join(&device.module).exists() {
        unload(&device.module)?;
    }
    while device.exists() {
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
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
            if fault.kind() == FaultKind::RemoveLink && !device.is_on_lab_link() {
                return cannot_run!(
                    "{}: only the link of a lone guest's software device can be deleted",
                    fault.source
                );
            } else if fault.kind() == FaultKind::ResetDevice && model().is_none() {
                return cannot_run!("{}: only a device model can be reset", fault.source);
            } else if fault.kind() == FaultKind::UnloadDriver && !agent.is_lab {
                return cannot_run!(
                    "{}: rdmalab unloads a driver only in its own guests",
                    fault.source
                );
            }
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
