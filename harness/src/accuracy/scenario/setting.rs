//! The parts of a scenario file that say what runs and under what: `command`, `[request]`,
//! `[conditions]` and `[remedy]`.

use serde::Deserialize;
use toml::Spanned;

use super::{
    diagnose::Source,
    parse::{Maybe, known_workload},
};
use crate::{
    error::Result,
    workload::{Conditions, Request, Size, Spec, conditions::overridden},
};

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a command line in quotes, or a list of its words"
)]
pub enum CommandLine {
    Line(String),
    Words(Vec<String>),
}

impl CommandLine {
    pub fn spec(&self) -> Result<Spec, String> {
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

/// What to change so that the failure goes away.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemedyTable {
    workload: Maybe<String>,
    command: Maybe<CommandLine>,
    size: Option<Size>,
    #[serde(default)]
    request: Request,
    #[serde(default)]
    conditions: Conditions,
}

pub fn remedy(source: &Source, table: &Spanned<RemedyTable>, failing: &Spec) -> Result<Spec> {
    let remedy = table.get_ref();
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
        request: overridden(&base.request, &remedy.request),
        conditions: overridden(&failing.conditions, &remedy.conditions),
        ..base
    };
    source.check(table, |_| match cured == *failing {
        true => Err("this remedy changes nothing".into()),
        false => cured.validate(),
    })?;
    Ok(cured)
}
