//! Makes the model of mlx5's firmware fail the command that the input names.

use rdmalab_logs::Failure;
use rdmalab_protocol::{
    Capability, FIRMWARE, Misbehaviour, Provider, Trigger, Value, workload::Mistake,
};
use rdmatrace_model::{
    firmware::{Opcode, Status},
    record::MismatchKind,
};

use super::draft::{Draft, FaultTable};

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

fn fault(cause: &str, failure: &Failure) -> Option<(Opcode, Misbehaviour)> {
    let number = |key| failure.details.number(key);
    let misbehaviour = match cause {
        "umr_failed" => return Some((Opcode::UMR, Misbehaviour::Error)),
        "firmware_refused" => {
            let status = number("status")?
                .try_into()
                .ok()
                .filter(|&status| status != 0)?;
            Misbehaviour::Refusal(
                Status(status),
                number("syndrome").and_then(|it| it.try_into().ok()),
            )
        }
        "firmware_timeout" => Misbehaviour::Timeout,
        "firmware_undelivered" => Misbehaviour::Undelivered,
        "firmware_down" => Misbehaviour::Fatal,
        _ => return None,
    };
    Some((Opcode(number("opcode")?.try_into().ok()?), misbehaviour))
}

/// The model makes these happen between connecting two QPs and using them.
fn of_report(cause: &str, report: &'static str) -> Option<Draft> {
    let misbehaviour = match (cause, report) {
        ("link_lost", "PORT_ERR" | "RETRY_EXC_ERR") => Misbehaviour::PortDown,
        ("device_fault", "DEVICE_FATAL") => Misbehaviour::Fatal,
        _ => return None,
    };
    let mut draft = Draft::new("write");
    (draft.providers, draft.needs) = (vec![Provider::Mlx5], vec![Capability::FirmwareModel]);
    draft.request.mistake = Some(Mistake::None);
    draft.fault = vec![FaultTable {
        site: format!("RTR2RTS_QP@{FIRMWARE}").parse().ok()?,
        value: Value::Firmware(misbehaviour),
        trigger: Trigger {
            after: 1,
            times: Some(1),
            ..Trigger::default()
        },
        under: None,
    }];
    let is_status = report.ends_with("EXC_ERR");
    (draft.expect[0].wc_status, draft.expect[0].event) =
        (is_status.then_some(report), (!is_status).then_some(report));
    Some(draft)
}

/// Absent unless the input names an event that the model makes, or a command that one of the workloads sends.
pub(crate) fn draft(cause: &str, failure: &Failure) -> Option<Draft> {
    if let Some(report) = failure.symptom.report() {
        return of_report(cause, report);
    }
    let (opcode, misbehaviour) = fault(cause, failure)?;
    let name = opcode.name()?;
    let &(workload, verb, _) = SENDERS
        .iter()
        .find(|row| row.2.split(' ').any(|sent| sent == name))?;
    let mut draft = Draft::new(workload);
    if failure.plain_verb() == Some(verb) {
        draft = draft.with_request_of(failure);
    }
    (draft.providers, draft.needs) = (vec![Provider::Mlx5], vec![Capability::FirmwareModel]);
    draft.fault = vec![FaultTable {
        site: format!("{name}@{FIRMWARE}").parse().ok()?,
        value: Value::Firmware(misbehaviour),
        trigger: Trigger {
            // The library tries again to open the device.
            times: (verb != "open_device").then_some(1),
            ..Trigger::default()
        },
        under: None,
    }];
    // Without a firmware context the library does without DEVX.
    draft.expect[0].absorbed = name == "CREATE_UCTX";
    draft.expect[0].verb = (!draft.expect[0].absorbed).then_some(verb);
    // The driver reports that the QP is gone, whatever firmware says.
    draft.expect[0].mismatch = (verb == "destroy_qp").then_some(MismatchKind::OutlivedDestroy);
    draft
        .notes
        .push("The model of the firmware gives the answer, and the real driver handles it.".into());
    Some(draft)
}
