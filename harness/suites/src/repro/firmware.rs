//! Makes a device model fail the command that the input names.

use rdmalab_devices::{Command, DeviceModel};
use rdmalab_logs::Failure;
use rdmalab_protocol::{Capability, Misbehaviour, Provider, Trigger, Value, workload::Mistake};
use rdmatrace_model::{cause::Cause, record::MismatchKind};

use super::draft::{Draft, FaultTable};

fn fault(
    model: &dyn DeviceModel,
    cause: Cause,
    failure: &Failure,
) -> Option<(Command, Misbehaviour)> {
    let number = |key| failure.details.number(key);
    let misbehaviour = match cause {
        Cause::UmrFailed => return Some((model.command_behind(cause)?, Misbehaviour::Error)),
        Cause::FirmwareRefused => Misbehaviour::Refusal(
            model.status(&number("status")?.to_string()).ok()?,
            number("syndrome").and_then(|it| it.try_into().ok()),
        ),
        Cause::FirmwareTimeout => Misbehaviour::Timeout,
        Cause::FirmwareUndelivered => Misbehaviour::Undelivered,
        Cause::FirmwareDown => Misbehaviour::Fatal,
        _ => return None,
    };
    Some((
        model.command(&number("opcode")?.to_string()).ok()?,
        misbehaviour,
    ))
}

/// The model makes these happen between connecting two QPs and using them.
fn of_report(model: &dyn DeviceModel, cause: Cause, report: &'static str) -> Option<Draft> {
    let misbehaviour = match (cause, report) {
        (Cause::LinkLost, "PORT_ERR" | "RETRY_EXC_ERR") => Misbehaviour::PortDown,
        (Cause::DeviceFault, "DEVICE_FATAL") => Misbehaviour::Fatal,
        _ => return None,
    };
    let mut draft = Draft::new("write");
    (draft.providers, draft.needs) = (vec![model.provider()], vec![Capability::FirmwareModel]);
    draft.request.mistake = Some(Mistake::None);
    draft.fault = vec![FaultTable {
        site: model.command_behind(cause)?.site,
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
pub(crate) fn draft(cause: Cause, failure: &Failure) -> Option<Draft> {
    // The logs that name a command are all mlx5's.
    let model = rdmalab_devices::model_of(Provider::Mlx5)?;
    if let Some(report) = failure.symptom.report() {
        return of_report(model, cause, report);
    }
    let (command, misbehaviour) = fault(model, cause, failure)?;
    let (workload, verb) = command.sender?;
    let mut draft = Draft::new(workload);
    if failure.plain_verb() == Some(verb) {
        draft = draft.with_request_of(failure);
    }
    (draft.providers, draft.needs) = (vec![model.provider()], vec![Capability::FirmwareModel]);
    draft.fault = vec![FaultTable {
        site: command.site,
        value: Value::Firmware(misbehaviour),
        trigger: Trigger {
            // The library tries again to open the device.
            times: (verb != "open_device").then_some(1),
            ..Trigger::default()
        },
        under: None,
    }];

    draft.expect[0].absorbed = command.is_optional;
    draft.expect[0].verb = (!draft.expect[0].absorbed).then_some(verb);
    // The driver reports that the QP is gone, whatever firmware says.
    draft.expect[0].mismatch = (verb == "destroy_qp").then_some(MismatchKind::OutlivedDestroy);
    draft
        .notes
        .push("The model of the firmware gives the answer, and the real driver handles it.".into());
    Some(draft)
}
