//! Loss, delay and outages on the link between two hosts.

use std::{
    fs,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use super::Conditions;
use crate::{
    agent::{
        Agent,
        device::run,
        host::{
            Licence,
            janitor::{Change, Undo},
        },
    },
    error::{Error, Result},
};

/// More than connecting takes, and fewer than the workload moves.
const FLOWING_PACKETS: u64 = 200;
const POLL: Duration = Duration::from_millis(2);

/// Dropping it mends the link.
#[derive(Default)]
pub struct Impairment {
    _queue: Option<Change>,
    outage: Option<(Sender<()>, JoinHandle<Result<bool>>)>,
}

impl Impairment {
    pub fn new(agent: &Agent, conditions: &Conditions) -> Result<Self> {
        let (device, mut impairment) = (agent.device(), Self::default());
        if !conditions.impairs_link() {
            return Ok(impairment);
        }
        agent
            .licence()
            .covers(Licence::Change, "impairing a link")?;
        if device.peer_ipv4.is_none() || !device.provider.is_software() {
            return Err(Error::CannotRun(format!(
                "`{conditions}` needs --peer-target and software devices: a NIC's traffic bypasses the kernel"
            )));
        }
        let loss = conditions.loss_percent.unwrap_or(0);
        let (netdev, delay) = (device.netdev.clone(), conditions.delay_ms.unwrap_or(0));
        let netem = move |verb, loss| {
            run(&format!(
                "tc qdisc {verb} dev {netdev} root netem delay {delay}ms loss {loss}%"
            ))
        };
        let change = Change::note(&Undo::Run(format!(
            "tc qdisc del dev {} root",
            device.netdev
        )))?;
        // `add` refuses to replace a queue that somebody has set up, and that one must stay.
        if let Err(error) = netem("add", loss) {
            change.withdraw();
            return Err(error);
        }
        impairment._queue = Some(change);
        // The wire goes dead. Taking the interface down would take its GIDs and routes too.
        impairment.outage = conditions.outage_ms.map(|ms| {
            once_traffic_flows(&device.netdev, FLOWING_PACKETS, move || {
                netem("change", 100)?;
                thread::sleep(Duration::from_millis(ms.into()));
                netem("change", loss)
            })
        });
        Ok(impairment)
    }
}

impl Drop for Impairment {
    fn drop(&mut self) {
        if let Some((keep_watching, watcher)) = self.outage.take() {
            drop(keep_watching);
            match watcher.join().expect("watching does not panic") {
                Ok(true) => {}
                Ok(false) => {
                    eprintln!("rdmalab agent: too little traffic came for an outage")
                }
                Err(error) => eprintln!("rdmalab agent: cannot make an outage: {error}"),
            }
        }
    }
}

/// The thread says whether it acted. It gives up when the sender is dropped.
pub fn once_traffic_flows(
    netdev: &str,
    packets: u64,
    act: impl FnOnce() -> Result<()> + Send + 'static,
) -> (Sender<()>, JoinHandle<Result<bool>>) {
    let path = format!("/sys/class/net/{netdev}/statistics/rx_packets");
    let received = move || {
        let text = fs::read_to_string(&path).unwrap_or_default();
        text.trim().parse().unwrap_or(0_u64)
    };
    let (enough, (sender, stop)) = (received() + packets, mpsc::channel());
    let watch = move || {
        while stop.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            if received() >= enough {
                return act().map(|()| true);
            }
        }
        Ok(false)
    };
    (sender, thread::spawn(watch))
}
