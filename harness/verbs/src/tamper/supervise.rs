//! Gives the requests of another process a wrong value, as they enter the kernel.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    filter::{RDMA_VERBS_IOCTL, argument, equals, give, install, load},
    request::{Method, VerbRequest},
};

/// Holds each verbs ioctl of some processes until it has been looked at.
pub struct Supervisor(OwnedFd);

/// A request that a thread is about to send.
pub struct Held {
    pub tid: u32,
    pub method: Method,
    memory: File,
    address: u64,
    request: VerbRequest,
}

impl Supervisor {
    /// Supervises every process that this thread starts from now on. It cannot be undone.
    pub fn of_children() -> io::Result<Self> {
        let filter = [
            load(0),
            equals(libc::SYS_ioctl as u32, 0, 3),
            argument(1),
            equals(RDMA_VERBS_IOCTL, 0, 1),
            give(libc::SECCOMP_RET_USER_NOTIF),
            give(libc::SECCOMP_RET_ALLOW),
        ];
        let listener = install(&filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?;
        // SAFETY: the kernel has just made this descriptor.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(listener as i32) }))
    }

    /// Shows each request to `look` before the kernel gets it, until the processes have ended.
    pub fn serve(self, mut look: impl FnMut(&Held)) {
        let listener = self.0.as_raw_fd();
        loop {
            let mut waiting = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
            if poll(&mut waiting, PollTimeout::NONE).is_err() {
                continue;
            }
            if waiting[0].revents() != Some(PollFlags::POLLIN) {
                return;
            }
            // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
            let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the kernel fills the structure. It fails if the thread has just been killed.
            if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } < 0 {
                continue;
            }
            Held::read(call.pid, call.data.args[2]).inspect(&mut look);
            let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            let answer = libc::seccomp_notif_resp {
                id: call.id,
                val: 0,
                error: 0,
                flags,
            };
            // SAFETY: the kernel only reads the structure.
            unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
        }
    }
}

impl Held {
    fn read(tid: u32, address: u64) -> Option<Self> {
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{tid}/mem"))
            .ok()?;
        let request = VerbRequest::of_ioctl(address, |at, length| {
            let mut bytes = vec![0; length];
            // What the process cannot read either stays zero, and the kernel refuses the request.
            let _ = memory.read_exact_at(&mut bytes, at);
            bytes
        });
        Some(Self {
            tid,
            method: request.method().filter(|_| !request.is_bare())?,
            memory,
            address,
            request,
        })
    }

    /// Writes the wrong value that `choose` picks by its index. Says whether there was one to write.
    pub fn alter(&self, choose: impl FnOnce(&[usize]) -> Option<usize>) -> bool {
        let patches = self.request.patches();
        let chosen = choose(&Vec::from_iter(0..patches.len()));
        chosen.is_some_and(|index| {
            let (at, bytes) = self.request.place(&patches[index], self.address);
            self.memory.write_all_at(bytes, at).is_ok()
        })
    }
}
