//! The verbs that libibverbs reaches through a context's table of extensions. rdma-sys has wrappers
//! for them, which take no context for an extended one on a 64-bit machine.

use std::mem::offset_of;

use rdma_sys::{ibv_context, verbs_context};

/// The table that lies before a context.
///
/// # Safety
/// `context` must be valid. Every provider of rdma-core has extended its contexts since release 17.
pub(crate) unsafe fn table(context: *mut ibv_context) -> *const verbs_context {
    // SAFETY: the context is the table's last member.
    unsafe { context.byte_sub(offset_of!(verbs_context, context)).cast() }
}

/// Calls one of them, inside `unsafe`. The library fills the table with stubs that fail.
macro_rules! extended {
    ($context:expr, $verb:ident($($argument:expr),*)) => {
        (*$crate::extended::table($context)).$verb.map(|verb| verb($($argument),*))
    };
}
pub(crate) use extended;
