//! The kernel, its RDMA devices and its log.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    net::Ipv6Addr,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use super::{
    format::{Device, Gid, Host, Port, SCHEMA},
    process::ProcessView,
};
use crate::host::{
    files::{kilobytes, names, number, text},
    modules, nldev, restrack,
};

const PEER_MEMORY_MODULES: [&str; 5] = [
    "nvidia_peermem",
    "nv_peer_mem",
    "amdp2p",
    "amd_peer_mem",
    "efa_nv_peermem",
];
const KERNEL_LOG_WORDS: [&str; 14] = [
    "mlx4",
    "mlx5",
    "infiniband",
    "rdma",
    "ib_core",
    "ib_uverbs",
    "ib_umem",
    "rxe",
    "siw",
    "bnxt_re",
    "efa ",
    "peermem",
    "DMAR",
    "page allocation failure",
];
const KERNEL_LOG_LINES: usize = 200;

pub(crate) fn host(view: &ProcessView) -> Host {
    let kernel = |name| text(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
    let release = text(view.path("etc/os-release")).unwrap_or_default();
    let distribution = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let with_version = |module: modules::Loaded| {
        let version = text(format!("/sys/module/{}/version", module.name));
        (module.name, version)
    };
    Host {
        schema: SCHEMA,
        rdmatrace: env!("CARGO_PKG_VERSION").into(),
        anonymous: false,
        host: kernel("hostname"),
        kernel: kernel("osrelease"),
        architecture: std::env::consts::ARCH.into(),
        distribution: distribution.map(|name| name.trim_matches('"').into()),
        modules: modules::loaded().into_iter().map(with_version).collect(),
        peer_memory_modules: (PEER_MEMORY_MODULES.into_iter())
            .filter_map(|name| Some(modules::find(name)?.name))
            .collect(),
        max_map_count: number("/proc/sys/vm/max_map_count"),
        available_bytes: text("/proc/meminfo").and_then(|info| kilobytes(&info, "MemAvailable:")),
        missing: Vec::new(),
    }
}

pub(crate) fn devices(view: &ProcessView) -> Vec<Device> {
    let (class, verbs) = (
        view.path("sys/class/infiniband"),
        view.path("sys/class/infiniband_verbs"),
    );
    let device = |name: String| {
        let folder = class.join(&name);
        let is_its_node =
            |node: &String| text(verbs.join(node).join("ibdev")).as_ref() == Some(&name);
        let driver = fs::read_link(folder.join("device/driver")).ok();
        let ports = names(folder.join("ports"));
        Device {
            driver: driver.and_then(|link| Some(link.file_name()?.to_string_lossy().into())),
            model: text(folder.join("hca_type")),
            firmware: text(folder.join("fw_ver")).filter(|version| !version.is_empty()),
            node_usable: (names(&verbs).into_iter().find(is_its_node))
                .map(|node| view.may_use(&format!("dev/infiniband/{node}"))),
            cgroup_objects: view.cgroup_limit(&name, "hca_object"),
            cgroup_handles: view.cgroup_limit(&name, "hca_handle"),
            resources: nldev::device_index(&name)
                .and_then(restrack::totals)
                .unwrap_or_default(),
            ports: ports
                .iter()
                .filter_map(|number| port(&folder, number))
                .collect(),
            name,
        }
    };
    names(&class).into_iter().map(device).collect()
}

fn port(device: &Path, name: &str) -> Option<Port> {
    let folder = device.join("ports").join(name);
    let read = |file: &str| text(folder.join(file));
    let gid_slots = names(folder.join("gids")).len() as u64;
    let gid = |index| {
        let address: Ipv6Addr = read(&format!("gids/{index}"))?.parse().ok()?;
        // InfiniBand fills its unused slots with the subnet's prefix.
        (address.to_bits() as u64 != 0).then(|| Gid {
            index,
            gid: address.to_string(),
            kind: read(&format!("gid_attrs/types/{index}")),
            interface: read(&format!("gid_attrs/ndevs/{index}")),
        })
    };
    let counters = ["counters", "hw_counters"].into_iter().flat_map(|kind| {
        let folder = folder.join(kind);
        (names(&folder).into_iter())
            .filter_map(move |name| Some((number(folder.join(&name))?, name)))
    });
    Some(Port {
        number: name.parse().ok()?,
        state: read("state")?.rsplit(' ').next()?.into(),
        link_layer: read("link_layer").unwrap_or_default(),
        rate: read("rate").unwrap_or_default(),
        gid_slots,
        gids: (0..gid_slots).filter_map(gid).collect(),
        counters: (counters.filter(|(count, name)| *count != 0 && name != "lifespan"))
            .map(|(count, name)| (name, count))
            .collect(),
    })
}

/// The latest lines about RDMA, as `dmesg` prints them.
pub(crate) fn kernel_log() -> io::Result<VecDeque<String>> {
    let mut options = File::options();
    let mut log = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/kmsg")?;
    let (mut lines, mut buffer) = (VecDeque::new(), [0; 8192]);
    loop {
        match log.read(&mut buffer) {
            Ok(0) => return Ok(lines),
            Ok(length) => lines.extend(about_rdma(&String::from_utf8_lossy(&buffer[..length]))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(lines),
            // The kernel overwrote a record while it was being read.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error),
        }
        if lines.len() > KERNEL_LOG_LINES {
            lines.pop_front();
        }
    }
}

fn about_rdma(record: &str) -> Option<String> {
    let (head, rest) = record.split_once(';')?;
    let (message, microseconds) = (
        rest.lines().next()?,
        head.split(',').nth(2)?.parse::<u64>().ok()?,
    );
    // The command line can name RDMA modules, and also servers and keys.
    let is_wanted = KERNEL_LOG_WORDS.iter().any(|word| message.contains(word))
        && !message.contains("ommand line");
    is_wanted.then(|| {
        format!(
            "[{}.{:06}] {message}",
            microseconds / 1_000_000,
            microseconds % 1_000_000
        )
    })
}
