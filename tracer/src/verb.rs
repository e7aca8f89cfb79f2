//! Names the commands that the BPF programs record.

use rdmalab_bpf::trace::records::{self, command};
use rdmatrace_model::verb::{of_cm_command, of_command, of_method};

/// The library's name for a command of the core. Vendors' methods are named by their modules.
pub fn of(command: &command) -> Option<&'static str> {
    let method = usize::from(command.method);
    match command.route.into() {
        records::ROUTE_METHOD => of_method(command.object.into(), method),
        records::ROUTE_COMMAND => of_command(method),
        records::ROUTE_MMAP => Some("mmap"),
        records::ROUTE_OPEN => Some("open_device"),
        records::ROUTE_CLOSE => Some("close_device"),
        records::ROUTE_CQ_EVENT => Some("get_cq_event"),
        records::ROUTE_ASYNC_EVENT => Some("get_async_event"),
        records::ROUTE_CM => of_cm_command(method),
        records::ROUTE_CM_OPEN => Some("rdma_create_event_channel"),
        _ => None,
    }
}

/// A name for a command that nothing else names.
pub fn numbered(command: &command) -> String {
    match command.route.into() {
        records::ROUTE_METHOD => format!("method_{:#x}_{:#x}", command.object, command.method),
        records::ROUTE_CM => format!("rdma_command_{}", command.method),
        _ => format!("command_{}", command.method),
    }
}

/// The function through which a command's system call enters the modules.
pub fn entry(command: &command) -> &'static str {
    match command.route.into() {
        records::ROUTE_COMMAND if u32::from(command.flags) & records::COMMAND_WRAPPED == 0 => {
            "ib_uverbs_write"
        }
        records::ROUTE_MMAP => "ib_uverbs_mmap",
        records::ROUTE_OPEN => "ib_uverbs_open",
        records::ROUTE_CLOSE => "ib_uverbs_close",
        records::ROUTE_CQ_EVENT => "ib_uverbs_comp_event_read",
        records::ROUTE_ASYNC_EVENT => "ib_uverbs_async_event_read",
        records::ROUTE_CM => "ucma_write",
        records::ROUTE_CM_OPEN => "ucma_open",
        _ => "ib_uverbs_ioctl",
    }
}
