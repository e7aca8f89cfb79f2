//! The functions through which RDMA system calls enter the modules.

/// A function through which a system call enters the modules, and the program that hooks it.
pub struct Entry {
    pub module: &'static str,
    pub function: &'static str,
    pub program: &'static str,
}

const fn entry(module: &'static str, function: &'static str, program: &'static str) -> Entry {
    Entry {
        module,
        function,
        program,
    }
}

/// Every entry function that the tracer hooks.
pub const ENTRIES: [Entry; 9] = [
    entry("ib_uverbs", "ib_uverbs_ioctl", "ioctl_exit"),
    entry("ib_uverbs", "ib_uverbs_write", "write_exit"),
    entry("ib_uverbs", "ib_uverbs_mmap", "mmap_exit"),
    entry("ib_uverbs", "ib_uverbs_open", "open_exit"),
    entry("ib_uverbs", "ib_uverbs_close", "close_exit"),
    entry("ib_uverbs", "ib_uverbs_comp_event_read", "cq_event_exit"),
    entry("ib_uverbs", "ib_uverbs_async_event_read", "async_exit"),
    entry("rdma_ucm", "ucma_write", "cm_write_exit"),
    entry("rdma_ucm", "ucma_open", "cm_open_exit"),
];

/// The function that fails when a closing device has objects that cannot be destroyed.
pub const CLEANUP: &str = "__uverbs_cleanup_ufile";
