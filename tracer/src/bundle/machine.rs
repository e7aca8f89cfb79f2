//! The kernel and its RDMA devices.

use std::{fs, net::Ipv6Addr, path::Path};

use rdmatrace_model::bundle::{Device, Gid, Host, Port, SCHEMA};
use rdmatrace_nldev::{self as nldev, restrack};

use super::process::ProcessView;
use crate::host::{
    files::{kilobytes, names, number, text},
    modules,
};

const PEER_MEMORY_MODULES: [&str; 5] = [
    "nvidia_peermem",
    "nv_peer_mem",
    "amdp2p",
    "amd_peer_mem",
    "efa_nv_peermem",
];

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
        rdmatrace: env!("BUILD_VERSION").into(),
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
