//! The kernel module that gives the model its PCI function, and the model's side of it.

#![allow(unsafe_code, reason = "guest memory is shared with the drivers")]

use std::{
    fs::File,
    io,
    num::NonZero,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    ptr::NonNull,
    sync::atomic::{AtomicU32, Ordering, fence},
};

use nix::sys::mman::{MapFlags, MlockAllFlags, ProtFlags, mlockall, mmap};

use crate::bus::{BAR_BYTES, BAR_START, Bus};

/// The module's name.
pub const NAME: &str = "rdmalab_pci";
/// Its source, which includes [`header`] as `rdmalab_pci.h`.
pub const SOURCE: &str = include_str!("../shim/rdmalab_pci.c");

const MSIX_OFFSET: u64 = 0x4000;
const WATCH_OFFSET: u64 = 0x8000;
/// With more doorbells than this, the model looks at all of them every few milliseconds.
pub(crate) const MOST_WATCHES: usize = 2000;
const RAISE_INTERRUPT: libc::Ioctl = libc::_IO(b'r' as u32, 1);
const COUNT_PAGES: libc::Ioctl = libc::_IO(b'r' as u32, 2);

/// The numbers that the module and the model share.
pub fn header() -> String {
    macro_rules! defines {
        ($($name:ident)*) => {
            [$(format!("#define {} {:#x}UL\n", stringify!($name), $name)),*].concat()
        };
    }
    const VECTORS: u32 = 16;
    defines!(BAR_START BAR_BYTES MSIX_OFFSET WATCH_OFFSET MOST_WATCHES VECTORS RAISE_INTERRUPT COUNT_PAGES)
}

/// Keeps the guest's kernel out of the memory that stands for the BAR.
pub fn kernel_argument() -> String {
    format!("memmap={BAR_BYTES:#x}${BAR_START:#x}")
}

/// The module's device node, with all of the guest's memory mapped.
pub(crate) struct Shim {
    file: File,
    memory: NonNull<u8>,
    bytes: u64,
}

impl Shim {
    /// Also makes this process answer at once, as hardware does: it takes the CPU from any
    /// ordinary thread, and never waits for its own code to be read.
    pub(crate) fn open() -> io::Result<Self> {
        mlockall(MlockAllFlags::MCL_CURRENT)?;
        std::fs::write("/proc/self/oom_score_adj", "-1000")?;
        let priority = libc::sched_param { sched_priority: 50 };
        // SAFETY: the pointer is valid.
        nix::Error::result(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) })?;

        let file = (File::options().read(true).write(true)).open(format!("/dev/{NAME}"))?;
        // SAFETY: the request takes no argument.
        let pages = nix::Error::result(unsafe { libc::ioctl(file.as_raw_fd(), COUNT_PAGES) })?;
        let bytes = pages as u64 * 4096;
        let length = NonZero::new(bytes as usize).ok_or(io::ErrorKind::InvalidData)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses an unused address.
        let memory = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, &file, 0) }?.cast();
        Ok(Self {
            file,
            memory,
            bytes,
        })
    }

    fn pointer(&self, address: u64, count: usize) -> Option<*mut u8> {
        let fits = address.checked_add(count as u64)? <= self.bytes;
        fits.then(|| self.memory.as_ptr().wrapping_add(address as usize))
    }

    /// Makes the descriptor readable once a big-endian word is not what is given for its address.
    pub(crate) fn watch(&self, words: &[(u64, u64)]) {
        let words = &words[..words.len().min(MOST_WATCHES)];
        let entry = |&(address, value): &(u64, u64)| [address, (value as u32).to_be().into()];
        let list = [words.len() as u64]
            .into_iter()
            .chain(words.iter().flat_map(entry));
        self.write(
            BAR_START + WATCH_OFFSET,
            &Vec::from_iter(list.flat_map(u64::to_ne_bytes)),
        );
    }
}

impl AsFd for Shim {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Bus for Shim {
    fn read(&self, address: u64, into: &mut [u8]) {
        match self.pointer(address, into.len()) {
            // SAFETY: the range is mapped, and no reference into the mapping exists.
            Some(from) => unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) },
            None => into.fill(0),
        }
        fence(Ordering::Acquire);
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        fence(Ordering::Release);
        if let Some(to) = self.pointer(address, bytes.len()) {
            // SAFETY: as above.
            unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
        }
    }

    fn take_word(&self, address: u64) -> u64 {
        // SAFETY: the word is mapped and aligned.
        let word = |at: *mut u8| unsafe { AtomicU32::from_ptr(at.cast()) };
        let take = |at| u32::from_be(word(at).swap(0, Ordering::SeqCst)).into();
        self.pointer(address & !3, 4).map_or(0, take)
    }

    fn interrupt(&self, vector: u64) {
        // SAFETY: the request takes a number. It fails once the driver has let go of the vector.
        unsafe { libc::ioctl(self.file.as_raw_fd(), RAISE_INTERRUPT, vector) };
    }
}
