//! Checks what tracing needs, so that a lack is named before a bare errno hides it.

use std::fs;

use rdmalab_bpf::{kprobes::Kprobes, preflight};

use crate::error::Result;

/// Fails unless the running kernel has BTF.
pub fn btf() -> Result<()> {
    Ok(preflight::btf()?)
}

/// Fails unless this process can trace the kernel.
pub fn tracing() -> Result<Kprobes> {
    Ok(preflight::tracing()?)
}

/// Not an error, since a driver may load later.
pub fn missing_device() -> Option<&'static str> {
    let has_any = |folder| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .any(|e| e.path().is_dir())
    };
    if !has_any("/sys/class/infiniband") {
        Some(
            "no RDMA device yet, waiting for one: load its driver, or run `rdma link add rxe0 type rxe netdev NAME`",
        )
    } else if !has_any("/sys/class/infiniband_verbs") {
        Some("no verbs device yet, waiting for one: run `modprobe ib_uverbs`")
    } else {
        None
    }
}
