//! Starts a model's driver.

use std::path::Path;

use rdmalab_devices::ModelOrder;
use rdmalab_protocol::{Context, Error, ModelParts, Result};

use super::Running;
use crate::{
    device::Device,
    kernel_log::KernelLog,
    software::{NETDEV, load_modules, quieten_ipv6},
    system::run,
    workloads::{passes, session::Session},
};

/// How much of the kernel's log is shown if the drivers do not start.
const LINES_SHOWN: usize = 20;

/// The commands that the model did not know while the drivers started.
pub(crate) struct UnknownAtStart(pub Vec<String>);

/// `program` is `rdmalab`.
pub(crate) fn create(parts: ModelParts, program: &Path) -> Result<(Device, UnknownAtStart)> {
    let (mut log, model) = (KernelLog::mark()?, super::running::start(parts, program)?);
    let device = start_drivers(model).map_err(|error| {
        let lines = log.read();
        let last = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
        Error::CannotRun(format!("{error}\n{}", last.join("\n")))
    })?;
    let unknown = model.ask(ModelOrder::Audit { mark: true })?.unknown;
    Ok((device, UnknownAtStart(unknown.into_keys().collect())))
}

fn start_drivers(model: &Running) -> Result<Device> {
    let (provider, driver) = (model.device.provider(), &model.driver);
    quieten_ipv6()?;
    // The bus module asks for the verbs module by itself, and would race with a second request.
    run(&format!("modprobe {}", driver.bus_module))?;
    load_modules(provider, driver.modules)?;
    let rename = format!(
        "link set lo up\nlink set {} name {NETDEV}",
        driver.interface
    );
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
    work.or_cannot_run(format_args!("cannot use {}", device.name))
}
