//! Catches the libraries' system calls with seccomp, and makes them from the signal's handler.

use std::{
    ffi::{c_int, c_long, c_void},
    sync::atomic::{AtomicBool, Ordering},
};

use nix::{
    errno::Errno,
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
};

use super::{
    filter::{RDMA_VERBS_IOCTL, argument, equals, exceeds, give, install, load},
    progress::offer,
    request::VerbRequest,
};
use crate::{
    call::current,
    error::{Error, Result},
};

/// As a fourth argument, it lets a call through.
const OURS: u32 = 0x7264_6d61;
/// Only these commands of rdma_cm carry arguments for the driver.
const WRITING: [&str; 3] = ["rdma_listen", "rdma_connect", "rdma_accept"];

/// From now on, this process's requests can be listed and altered. It cannot be undone.
pub fn intercept() -> Result<()> {
    static IS_ON: AtomicBool = AtomicBool::new(false);
    if IS_ON.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let filter = [
        argument(3),
        equals(OURS, 8, 0),
        load(0),
        equals(libc::SYS_ioctl as u32, 0, 2),
        argument(1),
        equals(RDMA_VERBS_IOCTL, 3, 4),
        equals(libc::SYS_write as u32, 0, 3),
        argument(0),
        exceeds(libc::STDERR_FILENO as u32, 0, 1),
        give(libc::SECCOMP_RET_TRAP),
        give(libc::SECCOMP_RET_ALLOW),
    ];
    let action = SigAction::new(
        SigHandler::SigAction(on_call),
        SaFlags::SA_NODEFER,
        SigSet::empty(),
    );
    // SAFETY: the signal comes only from a library's ioctl or write, where the allocator holds no lock.
    let installed = unsafe { sigaction(Signal::SIGSYS, &action) }.and_then(|_| install(&filter, 0));
    let what = "intercept system calls";
    installed
        .map(drop)
        .map_err(|errno| Error::Host { what, errno })
}

extern "C" fn on_call(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the interrupted thread's context.
    let machine = unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext };
    let errno = Errno::last_raw();
    #[cfg(target_arch = "x86_64")]
    {
        use libc::{REG_RAX, REG_RDI, REG_RDX, REG_RSI};
        let call = [REG_RAX, REG_RDI, REG_RSI, REG_RDX].map(|r| machine.gregs[r as usize] as u64);
        machine.gregs[REG_RAX as usize] = serve(call);
    }
    #[cfg(target_arch = "aarch64")]
    {
        machine.regs[0] = serve([8, 0, 1, 2].map(|register| machine.regs[register])) as u64;
    }
    Errno::set_raw(errno);
}

/// Takes a system call's number and arguments, and gives what the library is to get.
fn serve(call: [u64; 4]) -> c_long {
    // SAFETY: the library has just passed this memory to the kernel.
    let read =
        |at: u64, length| unsafe { std::slice::from_raw_parts(at as *const u8, length) }.to_vec();
    let (request, pointer) = match call {
        _ if current().is_empty() => return make(call),
        [number, .., address] if number == libc::SYS_ioctl as u64 => {
            (VerbRequest::of_ioctl(address, read), 3)
        }
        [.., address, length] if WRITING.contains(&current()) => {
            (VerbRequest::of_write(read(address, length as usize)), 2)
        }
        _ => return make(call),
    };
    if request.is_bare() {
        return make(call);
    }
    let alterations = || Vec::from_iter(request.patches().into_iter().map(|p| (p.what.clone(), p)));
    let is_accepted = |patch| {
        let (mut altered, mut call) = (request.with(&patch), call);
        call[pointer] = altered.bytes.as_mut_ptr() as u64;
        make(call) >= 0
    };
    match offer(current(), || request.signature(), alterations, is_accepted) {
        true => (-libc::ECANCELED).into(),
        false => make(call),
    }
}

fn make([number, first, second, third]: [u64; 4]) -> c_long {
    // SAFETY: it is the library's own call, or a copy whose pointers are the same, to buffers of
    // the copy, or to no memory. No length has grown.
    match unsafe { libc::syscall(number as c_long, first, second, third, u64::from(OURS)) } {
        -1 => (-Errno::last_raw()).into(),
        returned => returned,
    }
}
