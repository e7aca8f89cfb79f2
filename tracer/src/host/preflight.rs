//! Checks what tracing needs, so that a lack is named before a bare errno hides it.

use std::{fs, path::Path};

use rdmalab_bpf::kprobes::Kprobes;

use crate::error::{Error, Result};

const CAP_SYS_ADMIN: u32 = 21;
const CAP_SYSLOG: u32 = 34;

fn lacks(what: &str) -> Error {
    Error::CannotRun(what.to_owned())
}

pub fn btf() -> Result<()> {
    if Path::new("/sys/kernel/btf/vmlinux").exists() {
        return Ok(());
    }
    Err(lacks(
        "this kernel has no BTF: boot one built with CONFIG_DEBUG_INFO_BTF and CONFIG_DEBUG_INFO_BTF_MODULES",
    ))
}

pub fn tracing() -> Result<Kprobes> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let held = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    // CAP_BPF and CAP_PERFMON are not enough: only CAP_SYS_ADMIN opens a module's BTF.
    if [CAP_SYS_ADMIN, CAP_SYSLOG]
        .iter()
        .any(|bit| held.unwrap_or(0) >> bit & 1 == 0)
    {
        return Err(lacks(
            "not privileged enough: run as root, with CAP_SYS_ADMIN and CAP_SYSLOG",
        ));
    }
    btf()?;
    if fs::read_to_string("/sys/kernel/security/lockdown")
        .is_ok_and(|modes| modes.contains("[confidentiality]"))
    {
        return Err(lacks(
            "kernel lockdown forbids tracing: boot with lockdown=integrity or none",
        ));
    }
    if fs::read_to_string("/proc/sys/kernel/kptr_restrict").is_ok_and(|level| level.trim() == "2") {
        return Err(lacks(
            "module addresses are hidden: run `sysctl kernel.kptr_restrict=1`",
        ));
    }
    Kprobes::find().ok_or_else(|| {
        lacks("no kprobe events: run `mount -t tracefs tracefs /sys/kernel/tracing` as root, on a kernel with CONFIG_KPROBE_EVENTS")
    })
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
