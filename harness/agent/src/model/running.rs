//! The model's process. A guest has at most one, for as long as it runs.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    sync::{Mutex, OnceLock, PoisonError},
};

use rdmalab_devices::{DeviceModel, DriverSetup, ModelOrder, Reply, Start};
use rdmalab_protocol::{Context, LinkLayer, ModelParts, Result};
use serde::Serialize;

struct Process {
    child: Child,
    replies: BufReader<ChildStdout>,
}

/// What stays true of the model.
pub(crate) struct Running {
    pub pid: u32,
    pub link_layer: LinkLayer,
    pub device: &'static dyn DeviceModel,
    pub driver: DriverSetup,
    process: Mutex<Process>,
}

static RUNNING: OnceLock<Running> = OnceLock::new();

/// Absent unless the target's device is the model.
pub(crate) fn model() -> Option<&'static Running> {
    RUNNING.get()
}

/// Plugs the device in. `program` is `rdmalab`.
pub(crate) fn start(parts: ModelParts, program: &Path) -> Result<&'static Running> {
    let ModelParts {
        provider,
        link_layer,
        shim,
        layouts,
    } = parts;
    let device = rdmalab_devices::model_of(provider).expect("the parts were built for a model");
    let driver = device.driver(link_layer);
    nix::kmod::init_module(&shim, driver.pci_function)
        .or_cannot_run("cannot load the model's PCI function")?;
    let mut command = Command::new(program);
    command
        .arg("firmware")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command
        .spawn()
        .or_cannot_run("cannot start the firmware model")?;
    let replies = BufReader::new(child.stdout.take().expect("stdout is piped"));
    let (pid, mut process) = (child.id(), Process { child, replies });
    process.ask(&Start {
        provider,
        link_layer,
        layouts,
    })?;
    Ok(RUNNING.get_or_init(|| Running {
        pid,
        link_layer,
        device,
        driver,
        process: process.into(),
    }))
}

impl Running {
    /// Gives the verbs driver its device, or takes it away. The bus module keeps the PCI function.
    pub(crate) fn set_bound(&self, is_bound: bool) -> std::io::Result<()> {
        let (folder, name) = self.driver.binding;
        let file = format!("{folder}/{}", if is_bound { "bind" } else { "unbind" });
        std::fs::write(file, name)
    }

    pub(crate) fn ask(&self, request: ModelOrder) -> Result<Reply> {
        self.process
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .ask(&request)
    }
}

impl Process {
    fn ask(&mut self, request: &impl Serialize) -> Result<Reply> {
        let mut line = String::new();
        let input = self.child.stdin.as_mut().expect("stdin is piped");
        let request = serde_json::to_string(request).expect("a request is plain data") + "\n";
        let answered = input
            .write_all(request.as_bytes())
            .and_then(|()| self.replies.read_line(&mut line));
        let reply = answered.ok().and_then(|_| serde_json::from_str(&line).ok());
        reply.or_cannot_run("the firmware model has died")
    }
}
