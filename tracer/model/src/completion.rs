//! Completion statuses and events: their names, numbers, and the words that libraries print.

/// The status of a work request that was dropped because its queue pair had failed.
pub const FLUSH: &str = "WR_FLUSH_ERR";

/// The names in `enum ibv_wc_status`, each with a pattern for what libibverbs, UCX and Open MPI
/// print. The pattern is empty where any program might print the same words.
pub const STATUSES: [(&str, &str); 24] = [
    ("SUCCESS", ""),
    ("LOC_LEN_ERR", "local length error"),
    ("LOC_QP_OP_ERR", "local qp operation error"),
    ("LOC_EEC_OP_ERR", "local ee context operation error"),
    ("LOC_PROT_ERR", "local protection error"),
    (FLUSH, "work request flushed|wr flushed"),
    (
        "MW_BIND_ERR",
        "memory management operation error|memory window bind error",
    ),
    ("BAD_RESP_ERR", "bad response error"),
    ("LOC_ACCESS_ERR", "local access error"),
    ("REM_INV_REQ_ERR", "remote invalid request error"),
    ("REM_ACCESS_ERR", "remote access error"),
    ("REM_OP_ERR", "remote operation error"),
    ("RETRY_EXC_ERR", "transport retry count(?:er)? exceeded"),
    (
        "RNR_RETRY_EXC_ERR",
        "(?:rnr|receive-no-ready) retry count(?:er)? exceeded",
    ),
    ("LOC_RDD_VIOL_ERR", "local rdd violation error"),
    ("REM_INV_RD_REQ_ERR", "remote invalid rd request"),
    ("REM_ABORT_ERR", ""),
    ("INV_EECN_ERR", "invalid ee context number"),
    ("INV_EEC_STATE_ERR", "invalid ee context state"),
    ("FATAL_ERR", ""),
    ("RESP_TIMEOUT_ERR", ""),
    ("GENERAL_ERR", ""),
    ("TM_ERR", ""),
    ("TM_RNDV_INCOMPLETE", ""),
];

/// The members of `enum ibv_event_type` that are errors: number, name and text.
pub const EVENTS: [(u32, &str, &str); 9] = [
    (0, "CQ_ERR", "cq error|cq overrun"),
    (1, "QP_FATAL", "local work queue catastrophic error"),
    (2, "QP_REQ_ERR", "invalid request local work queue error"),
    (
        3,
        "QP_ACCESS_ERR",
        "local access violation work queue error",
    ),
    (7, "PATH_MIG_ERR", "path migration request error"),
    (8, "DEVICE_FATAL", "local catastrophic error"),
    (10, "PORT_ERR", "port error|port down"),
    (14, "SRQ_ERR", "srq catastrophic error"),
    (19, "WQ_FATAL", "wq fatal"),
];

/// The members of `enum rdma_cm_event_type` that are errors, with `CM_` for `RDMA_CM_EVENT_`.
pub const CM_EVENTS: [&str; 7] = [
    "CM_ADDR_ERROR",
    "CM_ROUTE_ERROR",
    "CM_CONNECT_ERROR",
    "CM_UNREACHABLE",
    "CM_REJECTED",
    "CM_DEVICE_REMOVAL",
    "CM_MULTICAST_ERROR",
];

/// The numbers of [`CM_EVENTS`], in their order.
const CM_NUMBERS: [u32; 7] = [1, 3, 6, 7, 8, 11, 13];

/// The members of `enum ibv_event_type` that tell of a change which is no error.
pub const NOTICES: [(u32, &str); 2] = [(9, "PORT_ACTIVE"), (18, "GID_CHANGE")];

/// Returns the name of an asynchronous event, if it is one of the [`NOTICES`].
pub fn notice(number: u32) -> Option<&'static str> {
    NOTICES
        .iter()
        .find(|notice| notice.0 == number)
        .map(|notice| notice.1)
}

/// Returns the name of an rdma_cm event, if it is an error.
pub fn cm_event_numbered(number: u32) -> Option<&'static str> {
    Some(CM_EVENTS[CM_NUMBERS.iter().position(|&known| known == number)?])
}

/// Returns the name of a completion status, if it is an error.
pub fn status(number: u64) -> Option<&'static str> {
    let found = STATUSES.get(usize::try_from(number).ok()?)?;
    (number != 0).then_some(found.0)
}

/// Returns the name of an asynchronous event, if it is an error.
pub fn event(number: u64) -> Option<&'static str> {
    let found = EVENTS.iter().find(|event| u64::from(event.0) == number);
    found.map(|event| event.1)
}

/// Returns the name of an rdma_cm error event, given `rdma_event_str`'s text in any case.
pub fn cm_event(text: &str) -> Option<&'static str> {
    let text = text.to_ascii_uppercase();
    let wanted = text.strip_prefix("RDMA_CM_EVENT_").unwrap_or(&text);
    CM_EVENTS
        .into_iter()
        .find(|name| name["CM_".len()..] == *wanted)
}

/// Lists the names of all completion statuses that are errors.
pub fn statuses() -> impl Iterator<Item = &'static str> + Clone {
    STATUSES.iter().skip(1).map(|status| status.0)
}

/// Lists the names of all asynchronous and rdma_cm events that are errors.
pub fn events() -> impl Iterator<Item = &'static str> + Clone {
    EVENTS.iter().map(|event| event.1).chain(CM_EVENTS)
}
