//! A user's own program as a sweep's workload.

use std::{ffi::OsString, time::Duration};

use rdmalab_protocol::{
    exec::{Event, Streams},
    sweep::Ended,
    workload::Conditions,
};

use super::{
    process::{CaseError, Step},
    testbed::Testbed,
};
use crate::{
    agent::Agent,
    clock::{Deadline, host_seconds},
    program::Program,
};

const BYTES_KEPT: usize = 600;
/// With a fault it may take this many times as long as it did without, and this much more.
const SLOWER: u32 = 4;
const GRACE: Duration = Duration::from_secs(5);

/// Runs it to its end, or kills it when its limit has passed on the host's clock. Also gives the limit
/// that this run's time suggests for later ones.
pub(crate) fn run(agent: &Agent, words: &[String], testbed: &Testbed) -> Step<(Ended, Duration)> {
    // A program's end kills all that is in its cgroup.
    (agent.workload_cgroup()).without(testbed.worker.parent(), || {
        follow(agent, words, testbed.program_limit)
    })?
}

fn follow(agent: &Agent, words: &[String], limit: Duration) -> Step<(Ended, Duration)> {
    let words = Vec::from_iter(words.iter().map(OsString::from));
    let mut program = Program::start(agent, &words, &Conditions::default(), Streams::Logged)?;
    let (began, mut deadline, mut was_killed) = (host_seconds(), Deadline::after(limit), false);
    let mut output = Vec::new();
    let code = loop {
        let ended = program.pump(|event| {
            if let Event::Stdout(chunk) = event {
                output.extend_from_slice(chunk.as_bytes());
                output.drain(..output.len().saturating_sub(BYTES_KEPT));
            }
        })?;
        match (ended, deadline.passed(), was_killed) {
            (Some(code), ..) => break (!was_killed).then_some(code),
            (None, true, true) => {
                return Err(CaseError::Hang(
                    "the process is stuck".into(),
                    program.kernel_stack(),
                ));
            }
            (None, true, false) => {
                program.kill()?;
                (deadline, was_killed) = (Deadline::after(GRACE), true);
            }
            (None, false, _) => {}
        }
    };
    let output = String::from_utf8_lossy(&output).into_owned();
    Ok((
        Ended { code, output },
        Duration::from_secs(host_seconds() - began + 1) * SLOWER + GRACE,
    ))
}

/// The verb that a request's callers serve, as the kernel names its handler.
pub(crate) fn verb_of(chain: &[String]) -> String {
    const DISPATCH: [&str; 5] = [
        "ioctl",
        "cmd_verbs",
        "run_method",
        "write",
        "handler_UVERBS_METHOD_INVOKE_WRITE",
    ];
    let handlers = chain.iter().rev().filter_map(|name| {
        let starts = ["ib_uverbs_", "ucma_", "mlx5_ib_handler_"];
        starts.iter().find_map(|start| name.strip_prefix(start))
    });
    let verb = handlers
        .into_iter()
        .find(|name| !DISPATCH.contains(name))
        .unwrap_or("any verb");
    verb.rsplit("METHOD_")
        .next()
        .unwrap_or(verb)
        .trim_start_matches("ex_")
        .to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verb_is_named_after_its_handler() {
        let verb = |chain: &str| verb_of(&Vec::from_iter(chain.split(' ').map(String::from)));
        assert_eq!(
            verb(
                "rxe_reg_user_mr ib_uverbs_reg_mr ib_uverbs_handler_UVERBS_METHOD_INVOKE_WRITE ib_uverbs_ioctl"
            ),
            "reg_mr"
        );
        assert_eq!(
            verb("a ib_uverbs_handler_UVERBS_METHOD_CQ_CREATE ib_uverbs_cmd_verbs"),
            "cq_create"
        );
        assert_eq!(verb("ib_uverbs_ioctl"), "any verb");
    }
}
