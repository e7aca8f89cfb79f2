//! A finding's scenario: a file with one `[sweep]` table, which `rdmalab run` replays.

use rdmalab_protocol::{
    Result, bad_input,
    input::{Located, Source},
    sweep::{Case, Planned},
};
use serde::{Deserialize, Serialize};

use super::definition::VERSION;

/// One case of a sweep.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Finding")]
pub struct File {
    pub version: u32,
    /// The verb that the fault is in, which only the report uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verb: Option<String>,
    /// The finding shows only under a tracer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub traced: bool,
    pub sweep: Located<Case>,
}

/// A finding's case, as its file gives it.
#[derive(Clone, PartialEq)]
pub struct Replay {
    pub planned: Planned,
    pub traced: bool,
}

/// The cases in these files. Empty if they hold other scenarios.
pub fn read(sources: &[Source]) -> Result<Vec<Replay>> {
    let (mut replays, mut other) = (Vec::new(), None);
    for source in sources {
        if !source.has("sweep")? {
            other = Some(&source.name);
            continue;
        }
        let file: File = source.read(VERSION)?;
        source.check(&file.sweep, |case| {
            case.validate()?;
            case.to_fault().map(rdmalab_devices::checked).transpose()
        })?;
        let replay = Replay {
            planned: Planned {
                verb: file.verb,
                ..file.sweep.clone().into()
            },
            traced: file.traced,
        };
        if !replays.contains(&replay) {
            replays.push(replay);
        }
    }
    match other {
        Some(other) if !replays.is_empty() => bad_input!(
            "{other} is not a sweep's finding, as the others are: run it apart from them"
        ),
        _ => Ok(replays),
    }
}
