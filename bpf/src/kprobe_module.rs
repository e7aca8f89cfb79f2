//! Talks to the module that stands in for `bpf_override_return`.

use std::{
    fs::File,
    io::Write,
    os::fd::{AsRawFd, BorrowedFd},
};

use crate::{Error, Result};

#[allow(non_camel_case_types, dead_code, reason = "generated from C")]
mod records {
    include!(concat!(env!("OUT_DIR"), "/kprobe_records.rs"));
}

const DEVICE: &str = "/dev/rdmalab_kprobe";

/// Runs `program` at each call of the function at `address`, until the file is closed.
/// `hot_argument` is given for a function that the whole system calls, and is passed to the program.
pub(crate) fn probe(program: BorrowedFd, address: u64, hot_argument: Option<u16>) -> Result<File> {
    let request = records::kprobe_request {
        address,
        program: program.as_raw_fd(),
        argument: hot_argument.unwrap_or(0),
        is_hot: hot_argument.is_some().into(),
    };
    let device = File::options().write(true).open(DEVICE);
    let mut device = device.map_err(Error::io(format_args!("open {DEVICE}")))?;
    let written = device.write_all(bytemuck::bytes_of(&request));
    written.map_err(Error::io("place a kprobe"))?;
    Ok(device)
}
