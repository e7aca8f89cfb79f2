//! The steps of a seccomp filter.

use libc::sock_filter;
use nix::errno::Errno;

pub(super) const RDMA_VERBS_IOCTL: u32 = 0xc018_1b01;

fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    }
}

/// The system call's number is at offset 0.
pub(super) fn load(offset: u32) -> sock_filter {
    step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0)
}

pub(super) fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

/// Skips `yes` or `no` steps.
pub(super) fn equals(value: u32, yes: u8, no: u8) -> sock_filter {
    step(libc::BPF_JMP | libc::BPF_JEQ, value, yes, no)
}

pub(super) fn exceeds(value: u32, yes: u8, no: u8) -> sock_filter {
    step(libc::BPF_JMP | libc::BPF_JGT, value, yes, no)
}

pub(super) fn give(action: u32) -> sock_filter {
    step(libc::BPF_RET, action, 0, 0)
}

/// Puts the filter on this thread, and on all that it starts later.
pub(super) fn install(filter: &[sock_filter], flags: libc::c_ulong) -> nix::Result<libc::c_long> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the kernel only copies the filter.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) })
}
