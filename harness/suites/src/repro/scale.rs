//! Carries the input's sizes and counts into a scenario, as far as a guest can hold them.

use rdmalab_logs::Failure;
use rdmalab_protocol::Size;

use super::draft::Draft;

/// A quarter of a guest's memory, over all processes.
pub(crate) const MOST_BYTES: u64 = 256 << 20;
const MOST_PROCESSES: u64 = 8;
/// As many tries as NCCL makes.
pub(crate) const MOST_ITERATIONS: u64 = 35;
/// Within what both software devices take.
const MOST_REQUESTS: u64 = 8192;
const MOST_ENTRIES: u64 = 32_767;
const MOST_SEGMENTS: u64 = 6;
const MOST_INLINE_BYTES: u64 = 64;
/// Local and remote write, remote read, atomics and window binds. The rest need hardware.
const PLAIN_ACCESS: u64 = 0x1f;

impl Draft {
    pub(crate) fn at_most(&mut self, what: &str, value: u64, most: u64) -> u64 {
        if value > most {
            self.notes
                .push(format!("{what} is {most} here, and {value} in the input."));
        }
        value.min(most)
    }

    /// The sizes and flags of the call that failed.
    pub(crate) fn with_request_of(mut self, failure: &Failure) -> Self {
        let given = |key| failure.details.number(key);
        let mut take = |key, most| {
            given(key)
                .filter(|&n| n > 0)
                .map(|value| self.at_most(key, value, most) as u32)
        };
        match failure.plain_verb() {
            Some("reg_mr") => {
                self.size = take("length_bytes", MOST_BYTES).map(|bytes| Size(bytes as usize));
                self.request.access = given("access").map(|flags| (flags & PLAIN_ACCESS) as u32);
                let dropped = given("access")
                    .map(|flags| flags & !PLAIN_ACCESS)
                    .filter(|&flags| flags != 0);
                self.notes.extend(
                    dropped.map(|flags| format!("The access flags {flags:#x} are left out.")),
                );
            }
            Some("create_cq") => self.request.cqe = take("cqe", MOST_ENTRIES),
            Some("create_srq") => self.request.max_recv_wr = take("max_recv_wr", MOST_REQUESTS),
            Some("create_qp") => {
                let sizes = (
                    take("max_send_wr", MOST_REQUESTS),
                    take("max_recv_wr", MOST_REQUESTS),
                );
                let segments = take("max_send_sge", MOST_SEGMENTS);
                let inline = take("max_inline_data", MOST_INLINE_BYTES);
                (self.request.max_send_wr, self.request.max_recv_wr) = sizes;
                (self.request.max_sge, self.request.max_inline_data) = (segments, inline);
            }
            _ => {}
        }
        self
    }

    /// A process for each rank, and a pass for each of its tries.
    pub(crate) fn with_counts_of(mut self, failure: &Failure, most_iterations: u64) -> Self {
        let each = self.size.map_or(1, |size| size.0 as u64)
            * u64::from(self.request.objects.unwrap_or(1));
        let room = (MOST_BYTES / each.max(1)).clamp(1, MOST_PROCESSES);
        let processes = self.at_most("The number of processes", failure.ranks, room);
        let iterations = self.at_most(
            "The number of tries",
            failure.count.div_ceil(failure.ranks),
            most_iterations,
        );
        self.processes = Some(processes).filter(|&count| count > 1);
        self.iterations = Some(iterations).filter(|&count| count > 1);
        self
    }
}
