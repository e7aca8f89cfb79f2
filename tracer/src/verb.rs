//! Verb names.

/// Library calls that are made of other verbs, or that share a command with another call.
pub const COMPOSITE: &[(&str, &[&str])] = &[
    ("open_device", &["query_device", "query_port"]),
    ("create_ah", &["query_port", "query_gid"]),
    ("query_gid", &["query_port"]),
    ("query_gid_table", &["query_gid", "query_port"]),
    ("create_cq", &["mmap", "destroy_cq"]),
    ("resize_cq", &["mmap"]),
    ("create_srq", &["mmap", "destroy_srq"]),
    ("modify_srq", &["mmap"]),
    ("create_qp", &["mmap", "destroy_qp"]),
    ("bind_mw", &["post_send"]),
    ("rdma_bind_addr", CM_BINDING),
    ("rdma_listen", CM_BINDING),
    ("rdma_get_cm_event", CM_EVENT),
    ("rdma_create_qp", CM_QP),
    ("rdma_destroy_qp", &["destroy_qp", "destroy_cq"]),
    (
        "rdma_accept",
        &["rdma_init_qp_attr", "modify_qp", "query_ece", "set_ece"],
    ),
    ("rdma_disconnect", &["modify_qp"]),
];
const CM_BINDING: &[&str] = &[
    "rdma_query",
    "open_device",
    "query_device",
    "query_port",
    "alloc_pd",
];
const CM_EVENT: &[&str] = &[
    "rdma_query",
    "rdma_init_qp_attr",
    "rdma_accept",
    "modify_qp",
    "open_device",
    "query_device",
    "query_port",
    "alloc_pd",
];
const CM_QP: &[&str] = &[
    "create_qp",
    "mmap",
    "modify_qp",
    "rdma_init_qp_attr",
    "create_cq",
    "create_comp_channel",
    "query_gid",
    "destroy_qp",
];

/// Whether an incident that names `verb` can be the failure of the library call `call`.
pub fn is_part_of(verb: &str, call: &str) -> bool {
    verb == call
        || COMPOSITE
            .iter()
            .any(|(whole, parts)| *whole == call && parts.contains(&verb))
}
