//! mlx5 as older libraries use it, which today's never do: a doorbell page is allocated by mapping it.

use std::{fs::File, os::fd::AsRawFd, ptr};

use crate::{
    Context,
    call::{create, record_if, status},
    error::{Error, Result},
    page_size,
};

/// From <rdma/mlx5-abi.h>: map a page that the context has, and allocate a new one.
const MAPPINGS: [usize; 2] = [0, 6];

/// Opens the context's device once more, and maps a doorbell page of each kind.
pub fn map_doorbells(context: &Context) -> Result<()> {
    // SAFETY: the context is valid.
    let node = format!("/proc/self/fd/{}", unsafe {
        (*context.handle.raw()?).cmd_fd
    });
    let open = || {
        let file = File::options().read(true).write(true).open(&node);
        file.map_err(|error| Error::Verb {
            verb: "open_device",
            errno: error.raw_os_error().unwrap_or(libc::EIO),
        })
    };
    let file = record_if("open_device", open, |_| true)?;
    let mut response = [0_u64; 10];
    // GET_CONTEXT, its lengths in words and its response. Then 16 doorbells, of which 4 are fast,
    // no flags, the first version of completions, and pages of 4 KiB.
    let command = [
        12 << 32 | 20 << 48,
        response.as_mut_ptr() as u64,
        16 | 4 << 32,
        0,
        1,
        1,
    ];
    // SAFETY: both buffers have the lengths that the command states.
    status("open_device", || unsafe {
        libc::write(
            file.as_raw_fd(),
            command.as_ptr().cast(),
            size_of_val(&command),
        )
        .min(0) as i32
    })?;
    // The context has fewer pages than this.
    crate::refusal::map_file(file.as_raw_fd(), 0xff * page_size());
    // Only a device that combines writes has a BlueFlame size, and gives out new pages.
    let kinds = if response[1] >> 32 == 0 { 1 } else { 2 };
    for &mapping in &MAPPINGS[..kinds] {
        let (size, offset) = (page_size(), ((mapping << 8) * page_size()) as i64);
        let (writable, shared, fd) = (libc::PROT_WRITE, libc::MAP_SHARED, file.as_raw_fd());
        // SAFETY: a new mapping aliases nothing.
        let map = || unsafe { libc::mmap(ptr::null_mut(), size, writable, shared, fd, offset) };
        let page = create("mmap", || match map() {
            libc::MAP_FAILED => ptr::null_mut(),
            page => page,
        })?;
        // SAFETY: nothing refers to the page.
        unsafe { libc::munmap(page.as_ptr(), size) };
    }
    Ok(())
}
