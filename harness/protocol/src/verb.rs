//! A verb, by any of the names that its library gives it.

use rdmatrace_model::verb::{COMPOSITE, names};

use crate::words::did_you_mean;

/// Calls that make no command of their own, and the verb of a process's end in a sweep.
const OTHERS: [&str; 11] = [
    "load_driver",
    "attach_counters",
    "register_device",
    "unregister_device",
    "netlink",
    "get_device_list",
    "query_ece",
    "set_ece",
    "mmap",
    "rdma_destroy_event_channel",
    crate::sweep::EXIT,
];
/// A vendor's verbs are known only to its module, and a kernel client's calls only to its workload.
const VENDORS: [&str; 9] = [
    "devx_", "nvme_", "mlx4_", "mlx5_", "bnxt_", "efa_", "irdma_", "method_", "command_",
];

/// `IBV_REG_MR` and `ibv_reg_mr_iova2()` are `reg_mr`.
pub fn plain_verb(text: &str) -> String {
    let name = text.trim().to_ascii_lowercase();
    let name = name.strip_prefix("ibv_").unwrap_or(&name);
    let endings = ["()", "_ex", "_iova2"].into_iter();
    let name = endings.fold(name, |name, end| name.strip_suffix(end).unwrap_or(name));
    name.to_owned()
}

/// The verb's plain name, or the nearest one if it is unknown.
pub fn verb(text: &str) -> Result<String, String> {
    let name = plain_verb(text);
    let known = || {
        names()
            .chain(COMPOSITE.iter().map(|row| row.0))
            .chain(OTHERS)
    };
    match known().any(|verb| verb == name) || VENDORS.iter().any(|v| name.starts_with(v)) {
        true => Ok(name),
        false => Err(format!(
            "unknown verb `{text}`{}",
            did_you_mean(&name, known())
        )),
    }
}
