//! Says why an RDMA system call failed: which verb, where in the kernel, and what to do.

pub mod errno;
pub mod record;
pub mod verb;

/// The `rdmatrace` program.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
