//! Checks what tracing needs, so that a lack is named before a bare errno hides it.

use std::{fs, path::Path};

use crate::kprobes::Kprobes;

const CAP_SYS_ADMIN: u32 = 21;
const CAP_SYSLOG: u32 = 34;

/// What stops this process from tracing, with the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Lack {
    #[error(
        "this kernel has no BTF: boot one built with CONFIG_DEBUG_INFO_BTF and CONFIG_DEBUG_INFO_BTF_MODULES"
    )]
    Btf,
    #[error("not privileged enough: run as root, with CAP_SYS_ADMIN and CAP_SYSLOG")]
    Privilege,
    #[error("kernel lockdown forbids tracing: boot with lockdown=integrity or none")]
    Lockdown,
    #[error("module addresses are hidden: run `sysctl kernel.kptr_restrict=1`")]
    Addresses,
    #[error(
        "no kprobe events: run `mount -t tracefs tracefs /sys/kernel/tracing` as root, on a kernel with CONFIG_KPROBE_EVENTS"
    )]
    KprobeEvents,
}

/// Fails unless the running kernel has BTF.
pub fn btf() -> Result<(), Lack> {
    let has_btf = Path::new("/sys/kernel/btf/vmlinux").exists();
    has_btf.then_some(()).ok_or(Lack::Btf)
}

/// Fails unless this process can trace the kernel.
pub fn tracing() -> Result<Kprobes, Lack> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let held = read("/proc/self/status")
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    // CAP_BPF and CAP_PERFMON are not enough: only CAP_SYS_ADMIN opens a module's BTF.
    let needed = 1 << CAP_SYS_ADMIN | 1 << CAP_SYSLOG;
    if held.unwrap_or(0) & needed != needed {
        return Err(Lack::Privilege);
    }
    btf()?;
    if read("/sys/kernel/security/lockdown").contains("[confidentiality]") {
        return Err(Lack::Lockdown);
    }
    if read("/proc/sys/kernel/kptr_restrict").trim() == "2" {
        return Err(Lack::Addresses);
    }
    Kprobes::find().ok_or(Lack::KprobeEvents)
}
