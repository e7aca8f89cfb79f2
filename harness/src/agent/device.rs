//! The guest's software RDMA device, and the link under it.

use std::{
    fs,
    net::{Ipv4Addr, Ipv6Addr},
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use rdmatrace::{
    host::nldev::{self, Scope},
    plan::stack::CORE,
};
use serde::{Deserialize, Serialize};

use crate::{
    agent::Deadline,
    error::{Context, Error, Result},
    target::Provider,
};

const NETDEV: &str = "lab0";
/// The veth peer gives the link a carrier. It has no address, so nothing answers on the link.
pub(crate) const PEER: &str = "lab1";
const PORT: u8 = 1;
// From the ranges that are set aside for documentation.
const IPV4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const SILENT_IPV4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 99);
const IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);

// From <rdma/rdma_netlink.h>.
const NEW_LINK: u16 = 3;
const DELETE_LINK: u16 = 4;
const NETDEV_NAME: u16 = 51;
const LINK_TYPE: u16 = 65;

const ACTIVATION: Duration = Duration::from_secs(30);
const GIDS_SEARCHED: u8 = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub port: u8,
    /// On RoCE, the GID that holds `ipv4`.
    pub gid_index: u8,
    pub provider: Provider,
    pub netdev: String,
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
    /// An address on the link that nobody has.
    pub silent_ipv4: Ipv4Addr,
}

impl Device {
    pub(super) fn create(provider: Provider) -> Result<Self> {
        let name = provider.device();
        let module = provider.module();
        run(&format!("modprobe -a {module} ib_uverbs rdma_ucm veth")).map_err(|error| {
            Error::CannotRun(format!("this kernel cannot provide {provider}: {error}"))
        })?;
        // Neighbour discovery would delay the addresses, and wake the guest while it measures.
        for setting in ["accept_dad", "router_solicitations"] {
            let path = format!("/proc/sys/net/ipv6/conf/default/{setting}");
            fs::write(&path, "0").or_cannot_run(&path)?;
        }
        let batch = "/run/rdmalab/link";
        let commands = format!(
            "link set lo up\n\
             link add {NETDEV} address 02:00:00:00:00:01 type veth peer name {PEER}\n\
             link set {PEER} addrgenmode none\n\
             link set {PEER} up\n\
             link set {NETDEV} up\n\
             address add {IPV4}/24 dev {NETDEV}\n\
             address add {IPV6}/64 dev {NETDEV}\n"
        );
        fs::write(batch, commands).or_cannot_run(batch)?;
        run(&format!("ip -batch {batch}"))?;
        let mut device = Self {
            gid_index: 0,
            name,
            port: PORT,
            provider,
            netdev: NETDEV.into(),
            ipv4: IPV4,
            ipv6: IPV6,
            silent_ipv4: SILENT_IPV4,
        };
        device.add()?;
        Ok(device)
    }

    pub fn driver(&self) -> &str {
        self.provider.module()
    }

    /// The driver, and the modules of the RDMA core that are loaded.
    pub fn modules(&self) -> Vec<String> {
        let loaded = |module: &&str| Path::new("/sys/module").join(module).exists();
        let modules = CORE.into_iter().chain([self.driver()]).filter(loaded);
        modules.map(String::from).collect()
    }

    pub fn add(&mut self) -> Result<()> {
        let texts = [
            self.name.clone(),
            self.provider.to_string(),
            self.netdev.clone(),
        ]
        .map(|text| text + "\0");
        let ids = [nldev::DEVICE_NAME, LINK_TYPE, NETDEV_NAME];
        let arguments: Vec<_> = ids
            .into_iter()
            .zip(texts.iter().map(String::as_bytes))
            .collect();
        nldev::ask(NEW_LINK, Scope::One, &arguments, |_| {})
            .or_cannot_run(format_args!("add the device {}", self.name))?;
        self.await_usable()
    }

    pub fn remove(&self) -> Result<()> {
        let remove = |index: u32| {
            let device = [(nldev::DEVICE_INDEX, &index.to_ne_bytes()[..])];
            nldev::ask(DELETE_LINK, Scope::One, &device, |_| {})
        };
        (nldev::device_index(&self.name).and_then(remove))
            .or_cannot_run(format_args!("remove the device {}", self.name))
    }

    /// Gives the link its IPv4 address, or takes it away.
    pub fn set_address(&self, present: bool) -> Result<()> {
        let verb = if present { "add" } else { "delete" };
        run(&format!(
            "ip address {verb} {}/24 dev {}",
            self.ipv4, self.netdev
        ))
    }

    pub fn await_usable(&mut self) -> Result<()> {
        self.gid_index = wait_until_usable(&self.name, self.provider)?;
        Ok(())
    }
}

/// Returns the GID index. The kernel fills the GID table some time after the link is added.
fn wait_until_usable(name: &str, provider: Provider) -> Result<u8> {
    let port = format!("/sys/class/infiniband/{name}/ports/{PORT}");
    let read = |file: &str| fs::read_to_string(Path::new(&port).join(file)).unwrap_or_default();
    let is_ours = |index: &u8| match provider {
        Provider::Rxe => read(&format!("gids/{index}")).trim().parse() == Ok(IPV4.to_ipv6_mapped()),
        Provider::Siw => true,
    };
    let deadline = Deadline::after(ACTIVATION);
    while !deadline.passed() {
        if read("state").contains("ACTIVE")
            && let Some(index) = (0..GIDS_SEARCHED).find(is_ours)
        {
            return Ok(index);
        }
        thread::sleep(Duration::from_millis(10));
    }
    Err(Error::CannotRun(format!(
        "{name} did not become active with the address {IPV4}"
    )))
}

pub(crate) fn run(command: &str) -> Result<()> {
    let mut words = command.split(' ');
    let program = words.next().unwrap_or_default();
    let output = Command::new(program).args(words).output();
    let output = output.or_cannot_run(format!("cannot run {program}"))?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(Error::CannotRun(format!(
        "`{command}` failed: {}",
        complaint.trim()
    )))
}
