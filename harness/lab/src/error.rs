//! Errors of the layers below.

use rdmalab_protocol::Error;

/// The harness's error with the same text and exit code.
pub fn kernel_error(error: rdmalab_kernel::Error) -> Error {
    match error {
        rdmalab_kernel::Error::BadInput(text) => Error::BadInput(text),
        rdmalab_kernel::Error::CannotRun(text) => Error::CannotRun(text),
    }
}
