//! Starts mlx5's drivers on the model.

use std::path::Path;

use rdmalab_firmware::Request;
use rdmalab_protocol::{Context, Error, LinkLayer, ModelParts, Provider, Result};

use crate::{
    device::Device,
    kernel_log::KernelLog,
    model::process,
    software::{NETDEV, load_modules, quieten_ipv6},
    system::run,
    workload::{passes, session::Session},
};

/// Of the kernel's log, if the drivers do not start.
const LINES_SHOWN: usize = 20;

/// The commands that the model did not know while the drivers started.
pub(crate) struct UnknownAtStart(pub Vec<String>);

/// `program` is `rdmalab`.
pub(crate) fn create(parts: ModelParts, program: &Path) -> Result<(Device, UnknownAtStart)> {
    let (mut log, model) = (KernelLog::mark()?, process::start(parts, program)?);
    let device = start_drivers(model.link_layer).map_err(|error| {
        let lines = log.read();
        let last = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
        Error::CannotRun(format!("{error}\n{}", last.join("\n")))
    })?;
    let unknown = model.ask(Request::Audit { mark: true })?.unknown;
    Ok((device, UnknownAtStart(unknown.into_keys().collect())))
}

fn start_drivers(link_layer: LinkLayer) -> Result<Device> {
    let provider = Provider::Mlx5;
    quieten_ipv6()?;
    // mlx5_core asks for mlx5_ib by itself, and would race with a second request.
    run("modprobe mlx5_core")?;
    let (first_name, more) = match link_layer {
        LinkLayer::Roce => ("eth0", "veth"),
        LinkLayer::Ib => ("ib0", "veth ib_ipoib"),
    };
    load_modules(provider, more)?;
    let rename = format!("link set lo up\nlink set {first_name} name {NETDEV}");
    let mut device = Device {
        name: provider.device(),
        provider,
        module: provider.module().into(),
        is_ours: true,
        ..Device::on_own_link(&rename, NETDEV, 1)?
    };
    device.await_usable()?;
    warm_up(&device).map(|()| device)
}

/// The driver makes some objects of its own on first use, and keeps them. They belong to no trial.
fn warm_up(device: &Device) -> Result<()> {
    let work =
        Session::open(&device.into(), 4096).and_then(|session| passes::pass("srq", &session));
    work.or_cannot_run(format_args!("use {}", device.name))
}
