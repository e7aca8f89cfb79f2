//! Whether a thread has got over a failed call, by the calls that follow it.

use std::sync::Arc;

use rdmatrace_model::{
    outcome::{is_building, is_teardown},
    record::Incident,
};

/// So many successful calls that give nothing back show that a thread has gone on.
const CALLS_OF_PROGRESS: u32 = 6;
/// So many failures in a row, each with another request, are a search for a limit.
const SEARCH: u32 = 3;

/// What a thread has done since its call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Nothing,
    /// It has only looked for another way, as a library does that gives up on a device.
    Looked,
    WentOn,
}

/// A failed call, and what has followed it in its thread.
pub(super) struct Aftermath {
    verb: Arc<str>,
    pub tid: u32,
    pub progress: Progress,
    /// The process has opened or closed a device since, and so what it opens is no retry of this call.
    pub has_turned: bool,
    /// The successful calls since, which gave nothing back.
    calls: u32,
    /// The failures of this kind with no such call between them.
    run: u32,
}

/// Opening a device and making an rdma_cm id are how a program looks at what there is.
fn builds_on_device(verb: &str) -> bool {
    is_building(verb) && !matches!(verb, "open_device" | "rdma_create_id")
}

impl Aftermath {
    pub fn new(verb: Arc<str>, tid: u32) -> Self {
        Self {
            verb,
            tid,
            progress: Progress::Nothing,
            has_turned: false,
            calls: 0,
            run: 1,
        }
    }

    /// Takes the last failure of the same kind.
    pub fn follow(&mut self, last: &Self) {
        if last.tid == self.tid && last.calls == 0 {
            self.run = last.run.saturating_add(1);
        }
    }

    /// A program that ignores a failed step of a QP has its next step refused, as out of order.
    pub fn explains(&self, later: &Incident) -> bool {
        let is_next_step = [&self.verb, &later.verb]
            .iter()
            .all(|verb| &***verb == "modify_qp");
        is_next_step
            && later.errno.0 == libc::EINVAL
            && (self.tid, self.progress) == (later.caller.tid, Progress::Nothing)
    }

    /// Takes one of the thread's successful calls.
    pub fn succeed(&mut self, verb: &str) {
        self.calls += u32::from(!is_teardown(verb));
        let may_have_given_up =
            self.run < SEARCH && (self.has_turned || builds_on_device(&self.verb));
        let shown = match () {
            () if *self.verb == *verb || builds_on_device(verb) => Progress::WentOn,
            () if !is_building(verb) && self.calls < CALLS_OF_PROGRESS => Progress::Nothing,
            () if may_have_given_up => Progress::Looked,
            () => Progress::WentOn,
        };
        self.progress = self.progress.max(shown);
    }
}

#[cfg(test)]
mod tests {
    use super::{Progress::*, *};

    #[test]
    fn only_work_on_a_device_shows_that_a_failed_build_was_got_over() {
        for (failed, calls, expected) in [
            ("reg_mr", "destroy_cq dealloc_pd", Nothing),
            ("reg_mr", "query_port reg_mr", WentOn),
            ("create_cq", "dealloc_pd rdma_create_id open_device", Looked),
            ("create_cq", "open_device alloc_pd", WentOn),
            ("create_qp", "AGAIN AGAIN destroy_cq rdma_create_id", WentOn),
            ("query_device", "open_device", WentOn),
            ("query_gid", "TURN open_device", Looked),
            ("rdma_bind_addr", "rdma_destroy_id rdma_create_id", WentOn),
        ] {
            let mut last = Aftermath::new(failed.into(), 7);
            for call in calls.split(' ') {
                match call {
                    "TURN" => last.has_turned = true,
                    "AGAIN" => {
                        let before = std::mem::replace(&mut last, Aftermath::new(failed.into(), 7));
                        last.follow(&before);
                    }
                    verb => last.succeed(verb),
                }
            }
            assert_eq!(last.progress, expected, "{failed}: {calls}");
        }
    }
}
