//! What the rest of the lab needs from a model of a device.

use std::{ffi::CStr, io};

use rdmalab_protocol::{LinkLayer, Misbehaviour, Provider, Result, Site};
use rdmatrace_model::cause::Cause;

use crate::control::Start;

/// The section of the module that [`DeviceModel::layout_source`] makes.
pub const LAYOUT_SECTION: &str = ".rdmalab_layouts";

/// One kind of device. Nothing outside its module knows its opcodes or its registers.
pub trait DeviceModel: Sync {
    /// The driver that runs on it.
    fn provider(&self) -> Provider;

    /// Why it cannot run on a kernel of this series and with this config.
    fn unsuitable(&self, series: (u32, u32), config: &str) -> Option<&'static str>;

    /// C source that puts the layouts of the driver's structures in [`LAYOUT_SECTION`].
    fn layout_source(&self) -> String;

    /// How its driver is started on a port with this link layer.
    fn driver(&self, link_layer: LinkLayer) -> DriverSetup;

    /// Plays the device, and answers the requests on standard input until that ends.
    fn serve(&self, start: &Start) -> io::Result<()>;

    /// Empties the driver's caches of objects, so that the next verb sends its command.
    fn empty_caches(&self);

    /// Finds a command by its name or number. The error names the nearest ones.
    fn command(&self, name: &str) -> Result<Command, String>;

    /// Finds a status by its name or number, and gives the name that it is stored under.
    fn status(&self, name: &str) -> Result<String, String>;

    /// The command at which a fault brings this cause about, if the cause names none itself.
    fn command_behind(&self, cause: Cause) -> Option<Command>;
}

/// A command that the driver sends to the device.
#[derive(Clone, Debug)]
pub struct Command {
    pub site: Site,
    /// The opcode, as a tracer reports it.
    pub number: u16,
    pub makes_objects: bool,
    /// It goes through a work queue, so it has no status and can only complete with an error.
    pub is_work_request: bool,
    /// The driver may have its object in a cache, and then does not send it.
    pub is_cached: bool,
    /// The library goes on without it if it fails.
    pub is_optional: bool,
    /// The way in which a real device most often fails it.
    pub usual_failure: Misbehaviour,
    /// A built-in workload that sends it, and the verb that does.
    pub sender: Option<(&'static str, &'static str)>,
}

/// What it takes to start a model's driver in a guest.
pub struct DriverSetup {
    /// The shim's parameters, which say what the PCI function is.
    pub pci_function: &'static CStr,
    /// An argument for the guest's kernel.
    pub kernel_argument: &'static str,
    /// The module that binds to the PCI function. It is loaded first.
    pub bus_module: &'static str,
    /// Further modules to load, with spaces between.
    pub modules: &'static str,
    /// The name that the device's network interface starts with.
    pub interface: &'static str,
    /// The verbs driver's folder in sysfs, and its name there for the device.
    pub binding: (&'static str, &'static str),
}
