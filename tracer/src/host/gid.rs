//! A device's GID table, and whether a peer can be reached from one of its GIDs.

use std::{
    fs, io,
    net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket},
    path::{Path, PathBuf},
};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};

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

/// iWARP runs on Ethernet too, but its nodes are of another type.
pub fn is_roce(device: &str, port: u8) -> bool {
    let says = |file, word| {
        fs::read_to_string(port_folder(device, port).join(file))
            .is_ok_and(|text| text.contains(word))
    };
    says("link_layer", "Ethernet") && says("../../node_type", "CA")
}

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
    match fs::read_to_string(entry).map(|text| text.trim().parse::<Ipv6Addr>()) {
        Ok(Ok(address)) if address.is_unspecified() => Gid::Empty,
        Ok(Ok(address)) => {
            let interface = fs::read_to_string(port.join(format!("gid_attrs/ndevs/{index}")));
            let visible = fs::read_to_string(format!("/proc/{pid}/net/dev"));
            let foreign = interface
                .ok()
                .zip(visible.ok())
                .is_some_and(|(interface, visible)| {
                    !visible
                        .lines()
                        .any(|line| line.split(':').next().map(str::trim) == Some(interface.trim()))
                });
            Gid::Valid { address, foreign }
        }
        _ => Gid::Unknown,
    }
}

/// Asks the routing table, by connecting a datagram socket. Nothing is sent. `false` also where the
/// table cannot be asked, as when the GID's interface is in another network namespace.
pub fn lacks_route(device: &str, port: u8, index: u32, peer: IpAddr) -> bool {
    const ROCE_PORT: u16 = 4791;
    let ask = || -> io::Result<io::Result<()>> {
        let interface =
            fs::read_to_string(port_folder(device, port).join(format!("gid_attrs/ndevs/{index}")))?;
        let socket = UdpSocket::bind(if peer.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        })?;
        nix::sys::socket::setsockopt(
            &socket,
            nix::sys::socket::sockopt::BindToDevice,
            &interface.trim().into(),
        )?;
        Ok(socket.connect(SocketAddr::new(peer, ROCE_PORT)))
    };
    let is_unreachable = |error: io::Error| {
        matches!(
            error.raw_os_error(),
            Some(libc::ENETUNREACH | libc::EHOSTUNREACH)
        )
    };
    ask().is_ok_and(|connected| connected.is_err_and(is_unreachable))
}

/// Whether the interface that has `address` is IPoIB, or is named in some device's GID table.
pub fn is_rdma_address(address: IpAddr) -> bool {
    /// A table has hundreds of slots, and fills from the start.
    const SLOTS_SEARCHED: u32 = 32;
    let has_it = |found: &InterfaceAddress| {
        let own = found.address.as_ref();
        let v4 = own.and_then(|own| Some(own.as_sockaddr_in()?.ip().into()));
        v4.or_else(|| Some(own?.as_sockaddr_in6()?.ip().into())) == Some(address)
    };
    let Some(found) = getifaddrs().into_iter().flatten().find(has_it) else {
        return false;
    };
    let says =
        |path: PathBuf, text: &str| fs::read_to_string(path).is_ok_and(|own| own.trim() == text);
    let children = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut ports = children("/sys/class/infiniband".into())
        .flat_map(|device| children(device.path().join("ports")));
    let name = &found.interface_name;
    says(
        format!("/sys/class/net/{name}/type").into(),
        &libc::ARPHRD_INFINIBAND.to_string(),
    ) || ports.any(|port| {
        (0..SLOTS_SEARCHED)
            .any(|slot| says(port.path().join(format!("gid_attrs/ndevs/{slot}")), name))
    })
}
