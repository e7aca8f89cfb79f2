//! Commands to mlx5's firmware that failed during a call.

use rdmalab_bpf::trace::records::{notes, refusal};
use rdmatrace_model::{
    errno::Errno,
    firmware::{Opcode, Status},
    record::Evidence,
};

use crate::{
    evidence::evidence,
    origin::{Origin, Seen},
};

/// Sends a command and waits for it. Its errors are those of a command that got no answer.
const SENDER: &str = "cmd_exec";
/// The functions below it that make such errors.
const WAITERS: [&str; 3] = ["mlx5_cmd_invoke", "wait_func", "deliv_status_to_err"];
/// Calls it for a command that is waited for.
const CALLER: &str = "mlx5_cmd_do";
/// The functions that pass its errors on and turn a status into one.
const CHECKERS: [&str; 4] = [
    "cmd_status_err",
    "cmd_status_to_err",
    CALLER,
    "mlx5_cmd_check",
];
/// Sends a command and checks its answer, through those.
const WRAPPER: &str = "mlx5_cmd_exec";

/// How a command failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Refused(Status, u32),
    Unanswered(Errno),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Command {
    pub opcode: Opcode,
    pub failure: Failure,
}

impl From<refusal> for Command {
    fn from(raw: refusal) -> Self {
        let failure = match raw.error {
            0 => Failure::Refused(Status(raw.status), raw.syndrome),
            error => Failure::Unanswered(Errno(error.into())),
        };
        Self {
            opcode: Opcode(raw.opcode),
            failure,
        }
    }
}

impl Command {
    /// The first and the last to fail, which are mostly the same.
    fn both(notes: &notes) -> Option<[Self; 2]> {
        let first = refusal {
            syndrome: notes.syndrome,
            opcode: notes.opcode,
            status: notes.status,
            error: notes.firmware_error,
        };
        let last = Some(notes.last_refusal)
            .filter(|last| last.opcode != 0)
            .unwrap_or(first);
        (notes.firmware_failed != 0).then(|| [first.into(), last.into()])
    }

    /// Whether the driver sends it to undo its work.
    fn undoes(&self) -> bool {
        let name = self.opcode.name().unwrap_or_default();
        self.opcode.destroys()
            || ["2RST_", "DETACH_", "DELETE_"]
                .iter()
                .any(|start| name.starts_with(start))
    }

    /// The command that made a call fail. One can also fail, be handled, and have nothing to do
    /// with the error that follows.
    pub(crate) fn behind(notes: &notes, errno: Errno, origin: &Origin) -> Option<Self> {
        let [first, last] = Self::both(notes)?;
        // A driver that goes on building has got over the first failure.
        let command = if last.undoes() || errno.0 == libc::ENOLINK {
            first
        } else {
            last
        };
        let head = origin.chain.first().map_or("", |name| &**name);
        let began_here = [SENDER, WRAPPER].contains(&head)
            || WAITERS.contains(&head)
            || CHECKERS.contains(&head);
        let is_its_errno = match command.failure {
            Failure::Refused(status, _) => errno == status.errno() || errno.0 == libc::EREMOTEIO,
            Failure::Unanswered(error) => errno == error,
        };
        // Some paths hide from the probes where their errno came from, and then name no callee.
        let was_passed_on = origin.seen == Seen::FromOutside && head.starts_with("mlx5");
        let is_unattributed =
            origin.parted_at.is_none() || origin.seen == Seen::Running || was_passed_on;
        (began_here || (is_its_errno && is_unattributed)).then_some(command)
    }

    /// A command to destroy something, which firmware did not carry out although the call succeeded.
    pub(crate) fn failed_destroy(notes: &notes) -> Option<Self> {
        // A device that is down has lost its objects anyway.
        let is_kept = |command: &Self| {
            command.opcode.destroys() && command.failure != Failure::Unanswered(Errno(libc::ENXIO))
        };
        Self::both(notes)?.into_iter().find(is_kept)
    }

    /// No branch shows where the errno of an unanswered command was made, as it comes from memory.
    pub(crate) fn correct(&self, origin: &mut Origin) {
        let passed_on = origin
            .chain
            .iter()
            .take_while(|name| CHECKERS.contains(&&***name))
            .count();
        let is_deep_enough = (origin.chain[passed_on..].iter())
            .any(|name| [SENDER, CALLER].contains(&&**name) || WAITERS.contains(&&**name));
        if matches!(self.failure, Failure::Unanswered(_)) && !is_deep_enough {
            origin
                .chain
                .splice(..passed_on, [SENDER.into(), CALLER.into()]);
            origin.seen = Seen::FromOutside;
            origin.in_driver = true;
        }
    }

    pub(crate) fn evidence(&self) -> Evidence {
        let mut found = evidence! { opcode: format!("{:#x}", self.opcode.0) };
        found.extend(
            self.opcode
                .name()
                .map(|name| ("opcode_name".into(), name.into())),
        );
        if let Failure::Refused(status, syndrome) = self.failure {
            found.extend(evidence! { status: format!("{:#x}", status.0), syndrome: format!("{syndrome:#x}") });
            found.extend(
                status
                    .name()
                    .map(|name| ("status_name".into(), name.into())),
            );
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn corrected(failure: Failure, chain: &str) -> String {
        let mut origin = Origin {
            chain: chain.split(' ').map(Into::into).collect(),
            seen: Seen::FromOutside,
            in_driver: true,
            parted_at: None,
            source_line: None,
        };
        let opcode = Opcode(0x400);
        Command { opcode, failure }.correct(&mut origin);
        origin.chain.join(" ")
    }

    #[test]
    fn an_unanswered_command_is_blamed_on_its_sender_whichever_caller_was_seen() {
        let unanswered = Failure::Unanswered(Errno(libc::EIO));
        for (seen, whole) in [
            ("create", "cmd_exec mlx5_cmd_do create"),
            ("mlx5_cmd_do create", "cmd_exec mlx5_cmd_do create"),
            ("mlx5_cmd_exec", "cmd_exec mlx5_cmd_do mlx5_cmd_exec"),
            ("wait_func create", "wait_func create"),
            ("alloc_msg cmd_exec", "alloc_msg cmd_exec"),
            ("alloc_msg mlx5_cmd_do", "alloc_msg mlx5_cmd_do"),
        ] {
            assert_eq!(corrected(unanswered, seen), whole);
        }
        assert_eq!(
            corrected(Failure::Refused(Status(1), 0), "create"),
            "create"
        );
    }
}
