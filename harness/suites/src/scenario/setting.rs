//! The parts of a scenario file that say what runs and under what: `command`, `[request]`,
//! `[conditions]` and `[remedy]`.

use rdmalab_protocol::{
    Result,
    input::{Located, Source},
    workload::{Spec, known_workload, overridden},
};

use super::format::{CommandLine, RemedyTable};

impl CommandLine {
    pub(crate) fn spec(&self) -> Result<Spec, String> {
        let words = match self {
            Self::Line(line) => shell_words::split(line).map_err(|error| error.to_string())?,
            Self::Words(words) => words.clone(),
        };
        match words.first() {
            Some(program) if !program.is_empty() => Ok(Spec::program(words)),
            _ => Err("the command is empty".into()),
        }
    }
}

pub(crate) fn remedy(
    source: &Source,
    remedy: &Located<RemedyTable>,
    failing: &Spec,
) -> Result<Spec> {
    let base = match (&remedy.workload, &remedy.command) {
        (Some(_), Some(command)) => {
            return Err(source.error(command.span(), "give a `workload` or a `command`, not both"));
        }
        (None, Some(command)) => source.check(command, CommandLine::spec)?,
        (Some(name), None) => Spec {
            iterations: failing.iterations,
            size: failing.size,
            ..Spec::new(&source.check(name, |name| known_workload(name))?)
        },
        (None, None) => failing.clone(),
    };
    let cured = Spec {
        size: remedy.size.or(base.size),
        request: overridden(&base.request, &remedy.request.clone().unwrap_or_default()),
        conditions: overridden(
            &failing.conditions,
            &remedy.conditions.clone().unwrap_or_default(),
        ),
        ..base
    };
    source.check(remedy, |_| match cured == *failing {
        true => Err("this remedy changes nothing".into()),
        false => cured.validate(),
    })?;
    Ok(cured)
}
