//! The names of the firmware's commands and statuses, and what the lab knows of each command.

use rdmalab_protocol::{Misbehaviour, Result, Site, nearest, parse_number};
use rdmatrace_model::firmware::{Opcode, Status};

use crate::model::Command;

/// A workload, a verb of it, and the commands that the verb sends.
const SENDERS: [(&str, &str, &str); 23] = [
    (
        "device",
        "open_device",
        "ALLOC_UAR CREATE_UCTX ALLOC_TRANSPORT_DOMAIN",
    ),
    ("pd", "alloc_pd", "ALLOC_PD"),
    ("pd", "dealloc_pd", "DEALLOC_PD"),
    ("mr", "reg_mr", "CREATE_MKEY UMR"),
    ("mw", "dealloc_mw", "DESTROY_MKEY"),
    ("cq", "create_cq", "CREATE_CQ"),
    ("cq", "destroy_cq", "DESTROY_CQ"),
    ("cq_resize", "resize_cq", "MODIFY_CQ"),
    ("qp", "create_qp", "CREATE_QP"),
    (
        "qp",
        "modify_qp",
        "RST2INIT_QP INIT2RTR_QP RTR2RTS_QP RTS2RTS_QP 2ERR_QP 2RST_QP",
    ),
    ("qp", "query_qp", "QUERY_QP"),
    ("qp", "destroy_qp", "DESTROY_QP"),
    ("srq", "create_srq", "CREATE_RMP"),
    ("srq", "modify_srq", "MODIFY_RMP"),
    ("srq", "query_srq", "QUERY_RMP"),
    ("srq", "destroy_srq", "DESTROY_RMP"),
    ("multicast", "attach_mcast", "ATTACH_TO_MCG"),
    ("multicast", "detach_mcast", "DETACH_FROM_MCG"),
    (
        "raw_qp",
        "create_qp",
        "CREATE_TIS CREATE_SQ CREATE_RQ CREATE_TIR",
    ),
    ("raw_qp", "modify_qp", "MODIFY_SQ MODIFY_RQ"),
    ("raw_qp", "query_qp", "QUERY_SQ QUERY_RQ"),
    (
        "raw_qp",
        "destroy_qp",
        "DESTROY_TIS DESTROY_SQ DESTROY_RQ DESTROY_TIR",
    ),
    ("device", "query_port", "ACCESS_REG"),
];

/// Reads an opcode's name, with or without the kernel's prefix, or its number.
pub(super) fn find(text: &str) -> Result<Command, String> {
    let name = text.trim().to_ascii_uppercase();
    let name = name.strip_prefix("MLX5_CMD_OP_").unwrap_or(&name);
    let numbered = parse_number(name)
        .map(Opcode)
        .filter(|opcode| opcode.name().is_some());
    numbered
        .or_else(|| Opcode::named(name))
        .map(describe)
        .ok_or_else(|| {
            let hint = nearest(name, Opcode::all().map(|opcode| opcode.to_string()));
            format!("unknown firmware command `{text}`; the nearest are {hint}")
        })
}

fn describe(opcode: Opcode) -> Command {
    let name = opcode.to_string();
    let sender = SENDERS
        .iter()
        .find(|row| row.2.split(' ').any(|sent| sent == name));
    let refusal = |status: Status| Misbehaviour::Refusal(status.to_string(), None);
    Command {
        number: opcode.0,
        makes_objects: opcode.creates(),
        is_work_request: opcode == Opcode::UMR,
        is_cached: name == "CREATE_MKEY",
        // Without a firmware context the library does without DEVX.
        is_optional: name == "CREATE_UCTX",
        usual_failure: match opcode {
            Opcode::UMR => Misbehaviour::Error,
            _ if opcode.creates() => refusal(Status::LIMITS_EXCEEDED),
            _ => refusal(Status::INTERNAL_ERROR),
        },
        sender: sender.map(|&(workload, verb, _)| (workload, verb)),
        site: Site::of_command(&name),
    }
}

/// Reads a status's name or number.
pub(super) fn status(word: &str) -> Result<Status, String> {
    let named = Status::all().find(|status| status.name() == Some(word));
    match named.or(parse_number(word).map(Status)) {
        Some(Status(0)) => Err("firmware status 0 means success, so it is no fault".into()),
        Some(status) => Ok(status),
        None => {
            let names = Status::all()
                .map(|status| status.to_string())
                .chain(Misbehaviour::words());
            Err(format!(
                "unknown firmware status `{word}`; the nearest are {}",
                nearest(word, names)
            ))
        }
    }
}
