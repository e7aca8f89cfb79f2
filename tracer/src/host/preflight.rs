//! Checks what tracing needs, so that a lack is named before a bare errno hides it.

use std::path::Path;

use rdmalab_bpf::{kprobes::Kprobes, preflight};

use super::files::names;
use crate::error::Result;

/// Fails unless the running kernel has BTF.
pub fn btf() -> Result<()> {
    Ok(preflight::btf()?)
}

/// Fails unless this process can trace the kernel.
pub fn tracing() -> Result<Kprobes> {
    Ok(preflight::tracing()?)
}

/// Returns a warning if there is no device to trace yet. A driver may load later.
pub fn missing_device() -> Option<&'static str> {
    if !has_any("/sys/class/infiniband") {
        Some(
            "no RDMA device yet, waiting for one: load its driver, or run `rdma link add rxe0 type rxe netdev NAME`",
        )
    } else if !has_verbs_device() {
        Some("no verbs device yet, waiting for one: run `modprobe ib_uverbs`")
    } else {
        None
    }
}

/// Whether programs have a device to open.
pub(crate) fn has_verbs_device() -> bool {
    has_any("/sys/class/infiniband_verbs")
}

fn has_any(class: &str) -> bool {
    (names(class).iter()).any(|name| Path::new(class).join(name).is_dir())
}
