//! The list of models, and the checks of a fault against them.

use std::io;

use rdmalab_protocol::{Fault, Misbehaviour, Provider, Result, Site, Value};

use crate::{
    control::Start,
    model::{Command, DeviceModel},
};

/// Every model. A new device is a module beside `mlx5`, and an entry here.
static MODELS: [&dyn DeviceModel; 1] = [&crate::mlx5::Mlx5];

/// The model that the lab runs this provider on, if it needs one.
pub fn model_of(provider: Provider) -> Option<&'static dyn DeviceModel> {
    MODELS
        .into_iter()
        .find(|model| model.provider() == provider)
}

/// The command that an `OPCODE@firmware` names, with the first model that has it.
pub fn command_at(site: &Site) -> Result<(&'static dyn DeviceModel, Command), String> {
    let answers = MODELS.map(|model| Ok((model, model.command(&site.function)?)));
    answers
        .into_iter()
        .reduce(Result::or)
        .expect("there is a model")
}

/// Reads a site as a user types it. A command gets its usual name.
pub fn parse_site(text: &str) -> Result<Site, String> {
    let site: Site = text.parse()?;
    match site.is_command() {
        true => command_at(&site).map(|(_, command)| command.site),
        false => Ok(site),
    }
}

/// Refuses a fault that does not suit its site. A command and its statuses get their usual names.
pub fn checked(fault: Fault) -> Result<Fault, String> {
    let mut fault = fault.checked()?;
    if !fault.site.is_command() {
        return Ok(fault);
    }
    let (model, command) = command_at(&fault.site)?;
    let name = &command.site.function;
    for value in &mut fault.values {
        if let Value::Firmware(Misbehaviour::Refusal(status, _)) = value {
            *status = model.status(status)?;
        }
        match (
            command.is_work_request,
            *value == Value::Firmware(Misbehaviour::Error),
        ) {
            (true, false) => {
                return Err(format!(
                    "{name} is a work request and not a command: its only fault is `error`"
                ));
            }
            (false, true) => {
                return Err(format!(
                    "`error` is the fault of a work request, and {name} is a command"
                ));
            }
            _ => {}
        }
    }
    if fault.trigger.after_objects > 0 && !command.makes_objects {
        return Err(format!(
            "`after_objects` needs a command that makes objects; at {name}, `after` counts commands"
        ));
    }
    Ok(Fault {
        site: command.site,
        ..fault
    })
}

/// The `rdmalab firmware` command: plays the device that the first line of its input names.
pub fn serve() -> io::Result<()> {
    let Some(start) = crate::serve::receive::<Start>()? else {
        return Ok(());
    };
    let model = model_of(start.provider).ok_or(io::ErrorKind::Unsupported)?;
    model.serve(&start)
}
