//! Starts a client, through the script that knows each one's command line.

use std::ffi::OsString;

use rdmalab_protocol::{Result, cannot_run, workload::Client};

use crate::agent::Agent;

const SCRIPT: &str = include_str!("../clients/client");
/// The script exits with this if its client cannot run here, and gives the reason in its last line.
pub(crate) const CANNOT_RUN: u8 = 77;

/// The command that runs one job of a client.
pub(crate) fn command(agent: &Agent, client: &Client, messages: u32) -> Result<Vec<OsString>> {
    if client.is_in_kernel() && !agent.is_lab {
        return cannot_run!(
            "{client} would offer a disk to the whole network, so it needs the lab"
        );
    }
    let words = [
        "bash",
        "-c",
        SCRIPT,
        "client",
        &client.to_string(),
        &messages.to_string(),
    ];
    Ok(words.map(Into::into).into())
}
