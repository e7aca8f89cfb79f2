//! Settings of threads and of the kernel that decide how verbs behave, and that nix does not wrap.

use std::os::fd::AsRawFd;

use nix::{
    errno::Errno,
    fcntl::OFlag,
    sys::{
        stat::Mode,
        wait::{WaitStatus, waitpid},
    },
    unistd::{ForkResult, fork},
};

use crate::error::{Error, Result};

fn check(what: &'static str, returned: i64) -> Result<()> {
    Errno::result(returned).map_err(|errno| Error::Host { what, errno })?;
    Ok(())
}

/// Runs `call`, which uses no RDMA library, and records it as the verb `name`.
pub fn record(name: &'static str, mut call: impl FnMut() -> std::io::Result<()>) -> Result<()> {
    crate::call::status(name, || {
        call().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0)
    })
}

/// Gives up CAP_IPC_LOCK, with which the kernel ignores the memlock limit.
pub fn obey_memlock_limit() -> Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_IPC_LOCK: u32 = 14;
    let mut header = [VERSION_3, 0];
    // Effective, permitted and inheritable, for the low and the high 32 capabilities.
    let mut sets = [[0u32; 3]; 2];
    // SAFETY: both arrays have the layout of this version of the interface.
    check("read capabilities", unsafe {
        libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets)
    })?;
    sets[0][0] &= !(1 << CAP_IPC_LOCK);
    // SAFETY: as above.
    check("drop CAP_IPC_LOCK", unsafe {
        libc::syscall(libc::SYS_capset, &raw mut header, &raw const sets)
    })
}

/// Runs `work` in a copy of this process, and gives the signal that ended the copy, if one did.
pub fn in_child(work: impl FnOnce()) -> Result<Option<i32>> {
    let failed = |errno| Error::Host {
        what: "fork",
        errno,
    };
    if std::fs::read_dir("/proc/self/task").map_or(0, Iterator::count) != 1 {
        return Err(failed(Errno::EINVAL));
    }
    // SAFETY: there is no other thread, so the copy finds no lock held.
    match unsafe { fork() }.map_err(failed)? {
        ForkResult::Child => {
            work();
            std::process::exit(0)
        }
        ForkResult::Parent { child } => Ok(match waitpid(child, None).map_err(failed)? {
            WaitStatus::Signaled(_, signal, _) => Some(signal as i32),
            _ => None,
        }),
    }
}

/// Lets a thread take the CPU, as soon as it wakes, from any with a lower priority. Priority 0
/// makes it an ordinary thread, and `tid` 0 is the caller.
pub fn set_real_time_priority(tid: i32, priority: i32) -> Result<()> {
    let policy = if priority == 0 {
        libc::SCHED_OTHER
    } else {
        libc::SCHED_FIFO
    };
    let priority = libc::sched_param {
        sched_priority: priority,
    };
    // SAFETY: the pointer is valid.
    let returned = unsafe { libc::sched_setscheduler(tid, policy, &priority) };
    check("set a thread's priority", returned.into())
}

/// Has the kernel take `bytes` from vmalloc and free them untouched, if the caller may load modules.
pub fn cycle_vmalloc(bytes: usize) {
    // SAFETY: the kernel makes room for the module, fails to read it from NULL, and loads nothing.
    unsafe {
        libc::syscall(
            libc::SYS_init_module,
            std::ptr::null::<u8>(),
            bytes,
            c"".as_ptr(),
        )
    };
}

/// Tells the kernel that its random pool is full. Only for guests that keep no secret.
pub fn declare_random_pool_full() -> Result<()> {
    const RNDADDTOENTCNT: libc::Ioctl = libc::_IOW::<i32>(b'R' as u32, 1);
    let what = "credit the random pool";
    let pool = nix::fcntl::open("/dev/random", OFlag::O_CLOEXEC, Mode::empty());
    let (pool, bits) = (pool.map_err(|errno| Error::Host { what, errno })?, 256);
    // SAFETY: the request reads one int.
    let returned = unsafe { libc::ioctl(pool.as_raw_fd(), RNDADDTOENTCNT, &raw const bits) };
    check(what, returned.into())
}

/// Returns the hypervisor's CPUID signature, which is arbitrary on bare metal.
pub fn hypervisor() -> [u8; 12] {
    #[cfg(target_arch = "x86_64")]
    {
        #[allow(unused_unsafe, reason = "it is safe only in newer Rust")]
        // SAFETY: every x86-64 processor has CPUID.
        let leaf = unsafe { std::arch::x86_64::__cpuid(0x4000_0000) };
        let words = [leaf.ebx, leaf.ecx, leaf.edx].map(u32::to_le_bytes);
        std::array::from_fn(|index| words[index / 4][index % 4])
    }
    #[cfg(not(target_arch = "x86_64"))]
    [0; 12]
}
