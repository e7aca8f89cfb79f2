//! The model's process. A guest has at most one, for as long as it runs.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    sync::{Mutex, OnceLock, PoisonError},
};

use rdmalab_firmware::{Reply, Request, Start, shim};
use rdmalab_protocol::{Context, Error, LinkLayer, ModelParts, Result};
use serde::Serialize;

struct Process {
    child: Child,
    replies: BufReader<ChildStdout>,
}

/// What stays true of the model.
pub(crate) struct Running {
    pub pid: u32,
    pub link_layer: LinkLayer,
    process: Mutex<Process>,
}

static RUNNING: OnceLock<Running> = OnceLock::new();

/// The `rdmalab firmware` command.
pub fn main() -> Result<u8> {
    rdmalab_firmware::serve()
        .or_cannot_run("the firmware model")
        .map(|()| 0)
}

/// Absent unless the target's device is the model.
pub(crate) fn model() -> Option<&'static Running> {
    RUNNING.get()
}

/// Plugs the device in. `program` is `rdmalab`.
pub(crate) fn start(parts: ModelParts, program: &Path) -> Result<&'static Running> {
    let link_layer = match parts.link_layer {
        LinkLayer::Roce => rdmalab_firmware::LinkLayer::Ethernet,
        LinkLayer::Ib => rdmalab_firmware::LinkLayer::InfiniBand,
    };
    nix::kmod::init_module(&parts.shim, shim::parameters(link_layer))
        .or_cannot_run("load the model's PCI function")?;
    let mut command = Command::new(program);
    command
        .arg("firmware")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().or_cannot_run("start the firmware model")?;
    let replies = BufReader::new(child.stdout.take().expect("stdout is piped"));
    let (pid, mut process) = (child.id(), Process { child, replies });
    process.ask(&Start {
        link_layer,
        has_devx: std::env::var_os("RDMALAB_MODEL_NO_DEVX").is_none(),
        layouts: parts.layouts,
    })?;
    Ok(RUNNING.get_or_init(|| Running {
        pid,
        link_layer: parts.link_layer,
        process: process.into(),
    }))
}

impl Running {
    /// Gives mlx5_ib its device, or takes it away. mlx5_core keeps the PCI function.
    pub(crate) fn set_bound(&self, is_bound: bool) -> Result<()> {
        let file = format!(
            "/sys/bus/auxiliary/drivers/mlx5_ib.rdma/{}",
            if is_bound { "bind" } else { "unbind" }
        );
        std::fs::write(&file, "mlx5_core.rdma.0").or_cannot_run(&file)
    }

    pub(crate) fn ask(&self, request: Request) -> Result<Reply> {
        self.process
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .ask(&request)
    }
}

impl Process {
    fn ask(&mut self, request: &impl Serialize) -> Result<Reply> {
        let (mut line, input) = (
            String::new(),
            self.child.stdin.as_mut().expect("stdin is piped"),
        );
        let request = serde_json::to_string(request).expect("a request is plain data") + "\n";
        let answered = input
            .write_all(request.as_bytes())
            .and_then(|()| self.replies.read_line(&mut line));
        let reply = answered.ok().and_then(|_| serde_json::from_str(&line).ok());
        reply.ok_or_else(|| Error::CannotRun("the firmware model has died".into()))
    }
}
