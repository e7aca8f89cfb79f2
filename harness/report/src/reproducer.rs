//! A small C program that shows a finding with the kernel's own fault injection, and no rdmalab.

use rdmalab_protocol::{
    FaultKind,
    workload::{Quirk, Spec},
};
use rdmalab_suites::result::sweep::Finding;

const TEMPLATE: &str = include_str!("reproducer.c");

const SRQ: &str = "struct ibv_srq_init_attr srq_init = { .attr = { 16, 1 } };";
const REQUEST: &str =
    "struct rdma_conn_param terms = { .responder_resources = 4, .initiator_depth = 4 };
struct rdma_cm_event *event;
struct rdma_cm_id *client;
MUST(!rdma_listen(id, 1) && !rdma_create_id(events, &client, NULL, RDMA_PS_TCP));
MUST(!rdma_resolve_addr(client, NULL, rdma_get_local_addr(id), 2000));
MUST(!rdma_get_cm_event(events, &event) && !rdma_resolve_route(client, 2000));
MUST(!rdma_get_cm_event(events, &event) && !rdma_create_qp(client, pd, &init));";
const ACCEPTING: &str = "MUST(!rdma_connect(client, &terms) && !rdma_get_cm_event(events, &event));
MUST(!rdma_create_qp(event->id, pd, &init));";

/// Each verb, the lines that prepare for it, and its call.
const VERBS: [(&str, &[&str], &str); 10] = [
    ("alloc_pd", &[], "ibv_alloc_pd(id->verbs)"),
    (
        "reg_mr",
        &["static char buffer[16384];"],
        "ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE)",
    ),
    (
        "create_cq",
        &[],
        "ibv_create_cq(id->verbs, 64, NULL, NULL, 0)",
    ),
    ("resize_cq", &[], "ibv_resize_cq(init.send_cq, 256)"),
    ("create_qp", &[], "ibv_create_qp(pd, &init)"),
    ("rdma_create_qp", &[], "rdma_create_qp(id, pd, &init)"),
    ("create_srq", &[SRQ], "ibv_create_srq(pd, &srq_init)"),
    ("rdma_listen", &[], "rdma_listen(id, 1)"),
    ("rdma_connect", &[REQUEST], "rdma_connect(client, &terms)"),
    (
        "rdma_accept",
        &[REQUEST, ACCEPTING],
        "rdma_accept(event->id, &terms)",
    ),
];

/// Only one failed allocation in one of these verbs has a reproducer.
pub(crate) fn of(finding: &Finding) -> Option<String> {
    let case = &finding.case;
    let is_plain = case.fault == FaultKind::Allocation
        && !case.retry
        && !Spec::new(&case.workload).has(Quirk::SecondDevice);
    let (_, prepare, call) = VERBS
        .iter()
        .find(|(verb, ..)| is_plain && finding.verb.as_deref() == Some(verb))?;
    let prepare = String::from_iter(
        prepare
            .iter()
            .flat_map(|text| text.lines())
            .map(|line| format!("\t{line}\n")),
    );
    Some(
        TEMPLATE
            .replace("@PREPARE@", &prepare)
            .replace("@CALL@", call),
    )
}
