//! The kernel function behind each verb. For most that is a member of the driver's `ib_device_ops`,
//! which is how a failure in one driver finds its counterpart in another.

use crate::{provider::Provider, site::Site};

/// What serves a verb in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serves {
    /// This member of `struct ib_device_ops`.
    Driver(&'static str),
    /// This function, whatever the driver.
    Core(&'static str),
}

/// A verb, a workload that calls it, and what serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub verb: &'static str,
    /// A workload that calls the verb.
    pub workload: &'static str,
    pub serves: Serves,
}

const fn driver(verb: &'static str, workload: &'static str, member: &'static str) -> Operation {
    Operation {
        verb,
        workload,
        serves: Serves::Driver(member),
    }
}

const fn core(verb: &'static str, workload: &'static str, function: &'static str) -> Operation {
    Operation {
        verb,
        workload,
        serves: Serves::Core(function),
    }
}

/// Every verb that a scenario can name as a site.
pub static OPERATIONS: &[Operation] = &[
    driver("open_device", "device", "alloc_ucontext"),
    driver("query_port", "device", "query_port"),
    driver("alloc_pd", "pd", "alloc_pd"),
    driver("dealloc_pd", "pd", "dealloc_pd"),
    driver("reg_mr", "mr", "reg_user_mr"),
    driver("dereg_mr", "mr", "dereg_mr"),
    driver("alloc_mw", "mw", "alloc_mw"),
    driver("dealloc_mw", "mw", "dealloc_mw"),
    driver("create_cq", "cq", "create_cq"),
    driver("resize_cq", "cq_resize", "resize_cq"),
    driver("destroy_cq", "cq", "destroy_cq"),
    driver("create_qp", "qp", "create_qp"),
    driver("modify_qp", "qp", "modify_qp"),
    driver("query_qp", "qp", "query_qp"),
    driver("destroy_qp", "qp", "destroy_qp"),
    driver("create_srq", "srq", "create_srq"),
    driver("modify_srq", "srq", "modify_srq"),
    driver("query_srq", "srq", "query_srq"),
    driver("destroy_srq", "srq", "destroy_srq"),
    driver("create_ah", "ah", "create_ah"),
    driver("destroy_ah", "ah", "destroy_ah"),
    driver("attach_mcast", "multicast", "attach_mcast"),
    driver("detach_mcast", "multicast", "detach_mcast"),
    driver("post_send", "send", "post_send"),
    driver("mmap", "cq", "mmap"),
    // The core answers the first by itself, and ignores the driver's answer to the second.
    core("query_device", "device", "ib_uverbs_query_device"),
    core("req_notify_cq", "cq", "ib_uverbs_req_notify_cq"),
    core(
        "query_gid",
        "device",
        "ib_uverbs_handler_UVERBS_METHOD_QUERY_GID_ENTRY",
    ),
    core(
        "create_comp_channel",
        "channel",
        "ib_uverbs_create_comp_channel",
    ),
    core("rdma_create_id", "cm", "ucma_create_id"),
    core("rdma_bind_addr", "cm", "rdma_bind_addr"),
    core("rdma_listen", "cm", "rdma_listen"),
    core("rdma_resolve_addr", "cm", "rdma_resolve_addr"),
    core("rdma_resolve_route", "cm", "rdma_resolve_route"),
    core("rdma_connect", "cm", "ucma_connect"),
    core("rdma_accept", "cm", "ucma_accept"),
    core("rdma_disconnect", "cm", "ucma_disconnect"),
    core("rdma_init_qp_attr", "cm", "ucma_init_qp_attr"),
    core("rdma_get_cm_event", "cm", "ucma_get_event"),
];

/// The verb that makes each kind of object, and the one that ends it.
const LIVES: [(&str, &str); 7] = [
    ("alloc_pd", "dealloc_pd"),
    ("reg_mr", "dereg_mr"),
    ("alloc_mw", "dealloc_mw"),
    ("create_cq", "destroy_cq"),
    ("create_qp", "destroy_qp"),
    ("create_srq", "destroy_srq"),
    ("create_ah", "destroy_ah"),
];

impl Operation {
    /// The operation of this verb.
    pub fn of(verb: &str) -> Option<&'static Self> {
        OPERATIONS.iter().find(|operation| operation.verb == verb)
    }

    /// The provider's function for the operation, if it has one.
    pub fn function(&self, provider: Provider) -> Option<String> {
        let (member, traits) = match self.serves {
            Serves::Core(function) => return Some(function.into()),
            Serves::Driver(member) => (member, provider.traits()),
        };
        let renamed = traits.renames.iter().find(|row| row.0 == member);
        let function = renamed.map_or_else(
            || format!("{}_{member}", provider.prefix()),
            |row| row.1.into(),
        );
        (!traits.lacks.iter().any(|end| member.ends_with(end))).then_some(function)
    }

    /// Whether the verb creates an object.
    pub fn makes_objects(&self) -> bool {
        LIVES.iter().any(|(make, _)| *make == self.verb)
    }

    /// Whether the verb destroys or detaches an object.
    pub fn ends_objects(&self) -> bool {
        LIVES.iter().any(|(_, end)| *end == self.verb) || self.verb == "detach_mcast"
    }
}

/// The function that ends the objects that `site` makes, if it is a driver's operation that makes any.
pub fn destructor(site: &Site) -> Option<Site> {
    let function = |verb, provider| Operation::of(verb)?.function(provider);
    let mut pairs = Provider::known()
        .filter(|provider| provider.traits().device_structure.is_some())
        .flat_map(|provider| {
            LIVES.map(|(make, end)| function(make, provider).zip(function(end, provider)))
        });
    let (_, end) = pairs.find_map(|pair| pair.filter(|(make, _)| *make == site.function))?;
    end.parse().ok()
}
