//! The RDMA device that workloads use, and the making of a software one.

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

use super::{
    Deadline,
    host::{
        adapters::{self, SYSFS},
        janitor::{Change, STATE, Undo},
    },
    search_path,
};
use crate::{
    error::{Context, Error, Result},
    target::Provider,
};

const NETDEV: &str = "lab0";
/// The veth peer gives the link a carrier. It has no address, so nothing answers on the link.
pub(crate) const PEER: &str = "lab1";
const ON_A_HOST: [&str; 2] = ["rdmalab0", "rdmalab1"];
// From the ranges that are set aside for documentation.
const SILENT_IPV4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 99);
const fn addresses(side: u8) -> (Ipv4Addr, Ipv6Addr) {
    (
        Ipv4Addr::new(192, 0, 2, side),
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, side as u16),
    )
}

// From <rdma/rdma_netlink.h>.
const NEW_LINK: u16 = 3;
const DELETE_LINK: u16 = 4;
const NETDEV_NAME: u16 = 51;
const LINK_TYPE: u16 = 65;

const ACTIVATION: Duration = Duration::from_secs(30);
const GIDS_SEARCHED: u8 = 32;

/// An address that the device does not have is the unspecified one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub port: u8,
    /// On RoCE, the GID that holds `ipv4`.
    pub gid_index: u8,
    pub provider: Provider,
    /// The module that provides its verbs.
    pub module: String,
    pub netdev: String,
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
    /// An address on the link that nobody has.
    pub silent_ipv4: Ipv4Addr,
    pub peer_ipv4: Option<Ipv4Addr>,
    /// Absent for the port's own.
    pub mtu_bytes: Option<usize>,
    /// The agent made it, and so may remove it.
    pub is_ours: bool,
    /// The same for its interface and address.
    pub link_is_ours: bool,
}

impl Default for Device {
    fn default() -> Self {
        Self {
            name: String::new(),
            port: 1,
            gid_index: 0,
            provider: Provider::Other,
            module: String::new(),
            netdev: String::new(),
            ipv4: Ipv4Addr::UNSPECIFIED,
            ipv6: Ipv6Addr::UNSPECIFIED,
            silent_ipv4: Ipv4Addr::UNSPECIFIED,
            peer_ipv4: None,
            mtu_bytes: None,
            is_ours: false,
            link_is_ours: false,
        }
    }
}

impl Device {
    /// `side` is this guest's end of the link to another.
    pub(super) fn create_in_lab(provider: Provider, side: Option<u8>) -> Result<Self> {
        load_modules(provider, if side.is_some() { "virtio_net" } else { "veth" })?;
        // Neighbour discovery would delay the addresses, and wake the guest while it measures.
        for setting in ["default/accept_dad", "default/router_solicitations"] {
            let path = format!("/proc/sys/net/ipv6/conf/{setting}");
            fs::write(&path, "0").or_cannot_run(&path)?;
        }
        let make = match side {
            Some(_) => format!("link set eth0 name {NETDEV}"),
            None => veth(NETDEV, PEER),
        };
        let link = Self::on_own_link(
            &format!("link set lo up\n{make}"),
            NETDEV,
            side.unwrap_or(1),
        )?;
        link.with_software(provider.device(), provider)
    }

    /// On `interface` or, if that is empty, on a link that leads nowhere.
    pub(super) fn create_on_host(provider: Provider, interface: &str) -> Result<Self> {
        if !provider.is_software() {
            return Err(Error::BadInput(format!(
                "only rxe and siw devices can be created, not {provider}"
            )));
        }
        load_modules(provider, "veth")?;
        let link = if interface.is_empty() {
            let [near, far] = ON_A_HOST;
            Change::note(&Undo::Run(format!("ip link delete {near}")))?.keep();
            Self::on_own_link(&veth(near, far), near, 1)?
        } else {
            let lacking = || {
                Error::BadInput(format!(
                    "this host has no interface {interface} with an IPv4 address"
                ))
            };
            Self {
                netdev: interface.into(),
                ipv4: adapters::ipv4_of(interface).ok_or_else(lacking)?,
                ..Self::default()
            }
        };
        let name = format!("{provider}_rdmalab");
        Change::note(&Undo::RemoveDevice(name.clone()))?.keep();
        link.with_software(name, provider)
    }

    fn on_own_link(make: &str, netdev: &str, side: u8) -> Result<Self> {
        let ((ipv4, ipv6), batch) = (addresses(side), format!("{STATE}/link"));
        let commands = format!(
            "{make}\n\
             link set {netdev} up\n\
             address add {ipv4}/24 dev {netdev}\n\
             address add {ipv6}/64 dev {netdev} nodad\n"
        );
        fs::write(&batch, commands).or_cannot_run(&batch)?;
        run(&format!("ip -batch {batch}"))?;
        Ok(Self {
            netdev: netdev.into(),
            ipv4,
            ipv6,
            silent_ipv4: SILENT_IPV4,
            link_is_ours: true,
            ..Self::default()
        })
    }

    fn with_software(self, name: String, provider: Provider) -> Result<Self> {
        let mut device = Self {
            name,
            provider,
            module: provider.module().into(),
            is_ours: true,
            ..self
        };
        device.add()?;
        Ok(device)
    }

    pub fn driver(&self) -> &str {
        &self.module
    }

    /// The modules of the RDMA core and of the driver that are loaded.
    pub fn modules(&self) -> Vec<String> {
        let firmware = (self.provider == Provider::Mlx5).then_some("mlx5_core");
        let loaded = |module: &&str| Path::new("/sys/module").join(module).exists();
        let modules = CORE.into_iter().chain([self.driver()]).chain(firmware);
        modules.filter(loaded).map(String::from).collect()
    }

    pub fn add(&mut self) -> Result<()> {
        let texts =
            [&self.name, &self.provider.to_string(), &self.netdev].map(|text| format!("{text}\0"));
        let ids = [nldev::DEVICE_NAME, LINK_TYPE, NETDEV_NAME];
        let arguments: Vec<_> = ids
            .into_iter()
            .zip(texts.iter().map(String::as_bytes))
            .collect();
        nldev::ask(NEW_LINK, Scope::One, &arguments, |_| {}).or_cannot_run(format_args!(
            "add the device {} on {}",
            self.name, self.netdev
        ))?;
        self.await_usable()
    }

    /// Gives the link its IPv4 address, or takes it away.
    pub fn set_address(&self, present: bool) -> Result<()> {
        let verb = if present { "add" } else { "delete" };
        run(&format!(
            "ip address {verb} {}/24 dev {}",
            self.ipv4, self.netdev
        ))
    }

    /// The kernel fills a software device's GID table some time after the link is added.
    pub fn await_usable(&mut self) -> Result<()> {
        let port = format!("{SYSFS}/{}/ports/{}", self.name, self.port);
        let read = |file: &str| fs::read_to_string(Path::new(&port).join(file)).unwrap_or_default();
        let holds_address = |index: &u8| {
            self.provider == Provider::Siw
                || read(&format!("gids/{index}")).trim().parse() == Ok(self.ipv4.to_ipv6_mapped())
        };
        let deadline = Deadline::after(ACTIVATION);
        while !deadline.passed() {
            if read("state").contains("ACTIVE")
                && let Some(index) = (0..GIDS_SEARCHED).find(holds_address)
            {
                self.gid_index = index;
                return Ok(());
            }
            thread::sleep(Duration::from_millis(10));
        }
        Err(Error::CannotRun(format!(
            "{} did not become active with the address {}",
            self.name, self.ipv4
        )))
    }
}

/// Only a software device can be removed.
pub fn remove(name: &str) -> Result<()> {
    let remove = |index: u32| {
        let device = [(nldev::DEVICE_INDEX, &index.to_ne_bytes()[..])];
        nldev::ask(DELETE_LINK, Scope::One, &device, |_| {})
    };
    (nldev::device_index(name).and_then(remove))
        .or_cannot_run(format_args!("remove the device {name}"))
}

fn veth(near: &str, far: &str) -> String {
    format!(
        "link add {near} address 02:00:00:00:00:01 type veth peer name {far}\n\
         link set {far} addrgenmode none\n\
         link set {far} up"
    )
}

fn load_modules(provider: Provider, link: &str) -> Result<()> {
    let loaded = run(&format!(
        "modprobe -a {} ib_uverbs rdma_ucm {link}",
        provider.module()
    ));
    loaded.or_cannot_run(format_args!("this kernel cannot provide {provider}"))
}

/// Splits `command` at spaces.
pub(crate) fn run(command: &str) -> Result<()> {
    let mut words = command.split(' ');
    let program = words.next().unwrap_or_default();
    let output = Command::new(program)
        .env("PATH", search_path())
        .args(words)
        .output();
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
