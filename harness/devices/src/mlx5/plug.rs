//! What the lab sees of this model.

use std::{env, io};

use rdmalab_protocol::{LinkLayer, Provider, Result};
use rdmatrace_model::cause::Cause;

use super::{
    capabilities::Features,
    commands,
    ifc::{self, Ifc},
    key_cache,
    model::Model,
};
use crate::{
    control::Start,
    model::{Command, DeviceModel, DriverSetup},
    shim::Shim,
};

pub(crate) struct Mlx5;

impl DeviceModel for Mlx5 {
    fn provider(&self) -> Provider {
        Provider::Mlx5
    }

    fn unsuitable(&self, series: (u32, u32), config: &str) -> Option<&'static str> {
        if series < (6, 1) {
            return Some("the model needs Linux 6.1 or later");
        }
        let has_module = config
            .lines()
            .any(|line| line == "CONFIG_MLX5_INFINIBAND=m");
        (!has_module).then_some(
            "it has no mlx5_ib module; take --flavour mlx5 or --kernel debian:bookworm/6.12",
        )
    }

    fn layout_source(&self) -> String {
        ifc::layout_source()
    }

    fn driver(&self, link_layer: LinkLayer) -> DriverSetup {
        // The function is a ConnectX-6.
        let (pci_function, interface, modules) = match link_layer {
            LinkLayer::Roce => (c"identity=0x101b15b3 class=0x020000", "eth0", "veth"),
            LinkLayer::Ib => (
                c"identity=0x101b15b3 class=0x020700",
                "ib0",
                "veth ib_ipoib",
            ),
        };
        DriverSetup {
            pci_function,
            // The default profile fills the key cache with thousands of keys as the driver starts.
            kernel_argument: "mlx5_core.prof_sel=0",
            bus_module: "mlx5_core",
            modules,
            interface,
            binding: (
                "/sys/bus/auxiliary/drivers/mlx5_ib.rdma",
                "mlx5_core.rdma.0",
            ),
        }
    }

    fn serve(&self, start: &Start) -> io::Result<()> {
        let too_short = || io::Error::other("the table of layouts is too short");
        let ifc = Ifc::read(&start.layouts).ok_or_else(too_short)?;
        let shim = Shim::open()?;
        let features = Features {
            is_ethernet: start.link_layer == LinkLayer::Roce,
            // Older NICs, and many virtual functions, have no DEVX.
            has_devx: env::var_os("RDMALAB_MODEL_NO_DEVX").is_none(),
        };
        crate::serve::play(&shim, Model::new(&ifc, &shim, features))
    }

    fn empty_caches(&self) {
        key_cache::empty();
    }

    fn command(&self, name: &str) -> Result<Command, String> {
        commands::find(name)
    }

    fn status(&self, name: &str) -> Result<String, String> {
        commands::status(name).map(|status| status.to_string())
    }

    fn command_behind(&self, cause: Cause) -> Option<Command> {
        commands::find(match cause {
            Cause::UmrFailed => "UMR",
            // This is the last command between connecting two QPs and using them.
            Cause::LinkLost | Cause::DeviceFault => "RTR2RTS_QP",
            _ => return None,
        })
        .ok()
    }
}
