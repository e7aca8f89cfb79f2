//! Brings conditions about on the target, and puts everything back.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::Command,
    thread,
    time::Duration,
};

use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};
use rdmalab_verbs::Gid;
use serde::{Deserialize, Serialize};

use super::{
    Conditions, GidSlot, Limit, Node, Peer, Wire,
    impair::{Impairment, once_traffic_flows},
};
use crate::{
    agent::{
        Agent, Deadline, Device,
        device::{PEER as FAR_NETDEV, run},
    },
    error::{Context, Error, Result},
    target::Provider,
    workload::Port,
};

/// The hard limit that a guest starts with.
pub const MOST_OPEN_FILES: u64 = 524_288;
const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
const CAP_IPC_LOCK: libc::c_ulong = 14;
const FAR_DEVICE: &str = "rxe1";
const FAR_IPV4: std::net::Ipv4Addr = std::net::Ipv4Addr::new(192, 0, 2, 2);
/// So many packets show that QPs are connected and sending. ARP alone takes a few.
const FLOWING_PACKETS: u64 = 32;
const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(30);

/// What conditions change about the path that a workload is to take.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wiring {
    pub gid_index: Option<u8>,
    /// The device at the other end of the link.
    pub far: Option<Port>,
}

type Undo = Box<dyn FnOnce() -> Result<()> + Send>;

/// Dropping it lifts the conditions.
pub struct Imposed {
    conditions: Conditions,
    pub wiring: Wiring,
    undo: Vec<Undo>,
    _impairment: Impairment,
}

impl Imposed {
    pub fn new(agent: &Agent, conditions: &Conditions) -> Result<Self> {
        conditions.validate().map_err(Error::BadInput)?;
        let mut imposed = Self {
            conditions: conditions.clone(),
            wiring: Wiring::default(),
            undo: Vec::new(),
            _impairment: Impairment::new(agent, conditions)?,
        };
        let device = agent.device();
        let limits = [
            ("hca_object", conditions.cgroup_objects),
            ("hca_handle", conditions.cgroup_handles),
        ];
        for (resource, limit) in limits {
            if let Some(Limit::Of(most)) = limit {
                let setting = |value: &str| format!("{} {resource}={value}", device.name);
                let file = agent.workload_cgroup().path().join("rdma.max");
                imposed.write(file, &setting(&most.to_string()), Some(setting("max")))?;
            }
        }
        let changes_network = conditions.peer.is_some() || conditions.link.is_some();
        let is_shared = changes_network
            || conditions.max_map_count.is_some()
            || conditions.device_node.is_some();
        if is_shared && !agent.is_lab() {
            return Err(Error::CannotRun(format!(
                "`{conditions}` would change the whole machine, so it needs the lab"
            )));
        }
        if (changes_network || conditions.gid.is_some()) && device.provider != Provider::Rxe {
            return Err(Error::CannotRun(format!(
                "`{conditions}` needs RoCE: use --provider rxe"
            )));
        }
        if let Some(limit) = conditions.max_map_count {
            imposed.write(
                "/proc/sys/vm/max_map_count".into(),
                &limit.or(i32::MAX as u64).to_string(),
                None,
            )?;
        }
        if conditions.device_node == Some(Node::Denied) {
            imposed
                .deny_nodes()
                .or_cannot_run("cannot change the device's node")?;
        }
        imposed.wiring.gid_index = match conditions.gid {
            None | Some(GidSlot::Valid) => None,
            Some(GidSlot::Index(index)) => Some(index),
            Some(GidSlot::Empty) => Some(await_slot(&device.name, device.port, Gid::UNSPECIFIED)?),
        };
        if let Some(peer) = conditions.peer {
            imposed.hide_peer(device, peer)?;
        }
        if let Some(wire) = conditions.link {
            imposed.add_far_device(device, wire)?;
        }
        Ok(imposed)
    }

    /// Gives a process its limits, and tells it the path.
    pub fn apply(&self, command: &mut Command) {
        if let Some(index) = self.wiring.gid_index {
            command.env("RDMALAB_GID_INDEX", index.to_string());
        }
        if let Some(far) = &self.wiring.far {
            command.env("RDMALAB_PEER_DEVICE", &far.device);
            command.env("RDMALAB_PEER_GID_INDEX", far.gid_index.to_string());
        }
        let Conditions {
            memlock,
            open_files,
            device_node,
            ..
        } = self.conditions;
        let limits = [
            (
                Resource::RLIMIT_MEMLOCK,
                memlock.map(|limit| limit.or(RLIM_INFINITY)),
            ),
            (
                Resource::RLIMIT_NOFILE,
                open_files.map(|limit| limit.or(MOST_OPEN_FILES)),
            ),
        ];
        let dropped = [
            memlock.map(|_| CAP_IPC_LOCK),
            device_node.map(|_| CAP_DAC_OVERRIDE),
        ];
        let restrict = move || {
            for (resource, limit) in limits {
                limit.map_or(Ok(()), |limit| setrlimit(resource, limit, limit))?;
            }
            for capability in dropped.into_iter().flatten() {
                // SAFETY: this request takes no pointer. Root's exec then grants only what is left.
                nix::errno::Errno::result(unsafe {
                    libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0)
                })?;
            }
            Ok(())
        };
        // SAFETY: the closure makes only system calls, which is safe between fork and exec.
        unsafe { command.pre_exec(restrict) };
    }

    /// Without `after`, the file gets back what it held.
    fn write(&mut self, path: PathBuf, text: &str, after: Option<String>) -> Result<()> {
        let what = format!("cannot set {}", path.display());
        let after = after
            .map_or_else(|| fs::read_to_string(&path), Ok)
            .or_cannot_run(&what)?;
        fs::write(&path, text).or_cannot_run(&what)?;
        self.undo
            .push(Box::new(|| fs::write(path, after).or_cannot_run(what)));
        Ok(())
    }

    fn run(&mut self, command: &str, undo: String) -> Result<()> {
        run(command)?;
        self.undo.push(Box::new(move || run(&undo)));
        Ok(())
    }

    fn deny_nodes(&mut self) -> std::io::Result<()> {
        for entry in fs::read_dir("/dev/infiniband")? {
            let path = entry?.path();
            let before = path.metadata()?.permissions();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o000))?;
            self.undo.push(Box::new(|| {
                fs::set_permissions(path, before).or_cannot_run("restore a node")
            }));
        }
        Ok(())
    }

    /// The peer of every program in the lab is the lab's own address. Without its local route the
    /// kernel looks for that address on the link, where nothing answers.
    fn hide_peer(&mut self, device: &Device, peer: Peer) -> Result<()> {
        let Device {
            netdev, ipv4, ipv6, ..
        } = device;
        let routes = match peer {
            Peer::Reachable => Vec::new(),
            Peer::Silent => vec![format!(
                "local {ipv4} dev {netdev} table local proto kernel scope host src {ipv4}"
            )],
            // IPv4 takes a peer without a route to be on the link, so this needs IPv6.
            Peer::Unrouted => {
                self.wiring.gid_index = Some(await_slot(&device.name, device.port, *ipv6)?);
                let subnet = Gid::from_bits(ipv6.to_bits() >> 64 << 64);
                vec![
                    format!("local {ipv6} dev {netdev} table local"),
                    format!("{subnet}/64 dev {netdev}"),
                ]
            }
        };
        for route in routes {
            self.run(
                &format!("ip route del {route}"),
                format!("ip route add {route}"),
            )?;
        }
        self.undo.push(Box::new(|| run("ip neighbour flush all")));
        Ok(())
    }

    /// A device's packets to itself never touch the link, so losing it takes two devices.
    fn add_far_device(&mut self, device: &Device, wire: Wire) -> Result<()> {
        let state = format!(
            "/sys/class/infiniband/{}/ports/{}/state",
            device.name, device.port
        );
        let is_active = move || {
            fs::read_to_string(&state)
                .ok()
                .filter(|state| state.contains("ACTIVE"))
        };
        self.undo.push(Box::new(|| {
            wait_for("the link to come back", is_active).map(drop)
        }));
        // Both ends are this host's, and the kernel drops its own addresses when they come from a wire.
        self.write("/proc/sys/net/ipv4/conf/all/accept_local".into(), "1", None)?;
        let address = format!("{FAR_IPV4}/24 dev {FAR_NETDEV}");
        self.run(
            &format!("ip address add {address}"),
            format!("ip address del {address}"),
        )?;
        self.run(
            &format!("rdma link add {FAR_DEVICE} type rxe netdev {FAR_NETDEV}"),
            format!("rdma link del {FAR_DEVICE}"),
        )?;
        self.wiring.far = Some(Port {
            device: FAR_DEVICE.into(),
            gid_index: await_slot(FAR_DEVICE, device.port, FAR_IPV4.to_ipv6_mapped())?,
            ipv4: FAR_IPV4,
            ..device.into()
        });
        // Soft-RoCE fails a request at once if the kernel will not take its packet. A NIC hears of no
        // such thing, so the sender's packets must be queued as ever, and only lost further on.
        let netdev = &device.netdev;
        self.run(
            &format!("tc qdisc add dev {netdev} root pfifo"),
            format!("tc qdisc del dev {netdev} root"),
        )?;
        let (cut, mend) = match wire {
            Wire::Up => return Ok(()),
            Wire::Lost => (
                format!("ip link set {FAR_NETDEV} down"),
                format!("ip link set {FAR_NETDEV} up"),
            ),
            Wire::Dropping => (
                format!("tc qdisc add dev {FAR_NETDEV} root netem loss 100%"),
                format!("tc qdisc del dev {FAR_NETDEV} root"),
            ),
        };
        let (keep_watching, cutter) =
            once_traffic_flows(FAR_NETDEV, FLOWING_PACKETS, move || run(&cut));
        self.undo.push(Box::new(move || {
            drop(keep_watching);
            match cutter.join().expect("watching does not panic")? {
                true => run(&mend),
                false => Ok(()),
            }
        }));
        Ok(())
    }
}

impl Drop for Imposed {
    fn drop(&mut self) {
        for undo in self.undo.drain(..).rev() {
            if let Err(error) = undo() {
                eprintln!("rdmalab agent: cannot lift a condition: {error}");
            }
        }
    }
}

/// The kernel fills a GID table some time after an address is added.
fn await_slot(device: &str, port: u8, wanted: Gid) -> Result<u8> {
    let find = || {
        (0..=u8::MAX)
            .find(|&slot| crate::workload::misuse::gid_at(device, port, slot) == Some(wanted))
    };
    wait_for(&format!("{device} to have the GID {wanted}"), find)
}

fn wait_for<T>(what: &str, look: impl Fn() -> Option<T>) -> Result<T> {
    let deadline = Deadline::after(PATIENCE);
    while !deadline.passed() {
        if let Some(found) = look() {
            return Ok(found);
        }
        thread::sleep(POLL);
    }
    Err(Error::CannotRun(format!("waited in vain for {what}")))
}
