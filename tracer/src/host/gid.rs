//! A device's GID table, and whether a peer can be reached from one of its GIDs.

use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket},
    path::{Path, PathBuf},
};

use nix::{
    ifaddrs::{InterfaceAddress, getifaddrs},
    sys::socket::{setsockopt, sockopt::BindToDevice},
};

use super::files::{interfaces, names, text};

/// A table has hundreds of slots, and fills from the start.
const SLOTS_SEARCHED: u32 = 32;

/// What one slot of a GID table holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gid {
    /// The port, or the device, cannot be seen.
    Unknown,
    BeyondTable,
    Empty,
    /// `foreign`: its network interface is not in the process's namespace.
    Valid {
        address: Ipv6Addr,
        foreign: bool,
    },
}

fn port_folder(device: &str, port: u8) -> PathBuf {
    Path::new("/sys/class/infiniband")
        .join(device)
        .join(format!("ports/{port}"))
}

/// Whether a port runs RoCE. iWARP is on Ethernet too, but has another node type.
pub fn is_roce(device: &str, port: u8) -> bool {
    let folder = port_folder(device, port);
    let says = |file, word| text(folder.join(file)).is_some_and(|text| text.contains(word));
    says("link_layer", "Ethernet") && says("../../node_type", "CA")
}

/// Whether a port is known not to be active.
pub fn is_down(device: &str, port: u8) -> bool {
    text(port_folder(device, port).join("state")).is_some_and(|state| !state.contains("ACTIVE"))
}

/// The addresses by which peers know a port.
pub(crate) fn addresses(device: &str, port: u8) -> Vec<IpAddr> {
    let slot = |index| {
        text(port_folder(device, port).join(format!("gids/{index}")))?
            .parse::<Ipv6Addr>()
            .ok()
    };
    // An unused slot has no interface id.
    let used = (0..SLOTS_SEARCHED)
        .map_while(slot)
        .filter(|gid| gid.to_bits() as u64 != 0);
    let mut all = Vec::from_iter(used.map(|gid| gid.to_canonical()));
    all.sort();
    all.dedup();
    all
}

/// Whether the host itself relies on a port: it has one of the host's routable addresses, or is an
/// active InfiniBand port. One that is set aside for pods is neither.
pub(crate) fn serves_host(device: &str, port: u8, is_active: bool) -> bool {
    let folder = port_folder(device, port);
    if text(folder.join("link_layer")).is_some_and(|layer| layer == "InfiniBand") {
        return is_active && !folder.join("../../device/physfn").exists();
    }
    let is_routable =
        |address: &IpAddr| !matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
    let (own, interface) = (
        addresses(device, port),
        text(folder.join("gid_attrs/ndevs/0")),
    );
    getifaddrs().into_iter().flatten().any(|found| {
        // An iWARP port's one GID is its MAC address.
        let is_own = |address: &IpAddr| {
            own.contains(address) || interface.as_ref() == Some(&found.interface_name)
        };
        address_of(&found).is_some_and(|address| is_routable(&address) && is_own(&address))
    })
}

fn address_of(found: &InterfaceAddress) -> Option<IpAddr> {
    let own = found.address.as_ref()?;
    let v4 = own.as_sockaddr_in().map(|it| it.ip().into());
    v4.or_else(|| Some(own.as_sockaddr_in6()?.ip().into()))
}

/// Reads one slot of a port's GID table, for a call that process `pid` made.
pub fn read(device: &str, port: u8, index: u32, pid: u32) -> Gid {
    let port = port_folder(device, port);
    let entry = port.join(format!("gids/{index}"));
    if !entry.exists() {
        return if port.exists() {
            Gid::BeyondTable
        } else {
            Gid::Unknown
        };
    }
    match text(entry).and_then(|text| text.parse::<Ipv6Addr>().ok()) {
        Some(address) if address.is_unspecified() => Gid::Empty,
        Some(address) => {
            let interface = text(port.join(format!("gid_attrs/ndevs/{index}")));
            let foreign =
                (interface.zip(interfaces(pid))).is_some_and(|(own, all)| !all.contains(&own));
            Gid::Valid { address, foreign }
        }
        None => Gid::Unknown,
    }
}

/// Whether the routing table has no way to `peer` from a GID's interface. It connects a datagram
/// socket and sends nothing. It is `false` if the table cannot be asked, as when the interface is
/// in another network namespace.
pub fn lacks_route(device: &str, port: u8, index: u32, peer: IpAddr) -> bool {
    const ROCE_PORT: u16 = 4791;
    let ask = || -> Option<io::Error> {
        let interface = text(port_folder(device, port).join(format!("gid_attrs/ndevs/{index}")))?;
        let any = if peer.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        };
        let socket = UdpSocket::bind(any).ok()?;
        setsockopt(&socket, BindToDevice, &interface.into()).ok()?;
        socket.connect(SocketAddr::new(peer, ROCE_PORT)).err()
    };
    let errno = ask().and_then(|error| error.raw_os_error());
    matches!(errno, Some(libc::ENETUNREACH | libc::EHOSTUNREACH))
}

/// Whether the interface that has `address` is IPoIB, or is named in some device's GID table.
pub fn is_rdma_address(address: IpAddr) -> bool {
    let has_it = |found: &InterfaceAddress| address_of(found) == Some(address);
    let Some(found) = getifaddrs().into_iter().flatten().find(has_it) else {
        return false;
    };
    let name = found.interface_name;
    let children = |folder: PathBuf| names(&folder).into_iter().map(move |n| folder.join(n));
    let ports = children("/sys/class/infiniband".into()).flat_map(|d| children(d.join("ports")));
    let mut slots = ports.flat_map(|port| {
        (0..SLOTS_SEARCHED).map(move |slot| port.join(format!("gid_attrs/ndevs/{slot}")))
    });
    text(format!("/sys/class/net/{name}/type")) == Some(libc::ARPHRD_INFINIBAND.to_string())
        || slots.any(|slot| text(slot).as_ref() == Some(&name))
}
