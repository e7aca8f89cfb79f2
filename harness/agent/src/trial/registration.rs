//! The workloads that add and remove the device. The kernel's own threads do much of that work, so
//! faults reach every task meanwhile.

use std::{thread, time::Duration};

use rdmalab_protocol::{Context, Result, cannot_run, workload::Call};
use rdmatrace_model::errno::Errno;

use super::execution::{Execution, Halt, Step};
use crate::{background::Background, clock::monotonic_ns, device};

/// The time for the work that a new device leaves to the background, such as filling its GID table.
const AFTERMATH: Duration = Duration::from_millis(50);

impl Execution<'_> {
    fn adds_device(&self) -> bool {
        self.trial.workload.name == "register"
    }

    /// Lets `watch` arm its faults around [`Self::change_registration`], and then puts a new device in place.
    pub(super) fn around_registration(&mut self, watch: impl FnOnce(&mut Self) -> Step) -> Step {
        let name = self.agent.device.name.clone();
        if !self.agent.is_lab {
            let refusal: Result<()> = cannot_run!(
                "only a guest of the lab has its device added and removed under faults"
            );
            return Ok(refusal?);
        }
        self.remove(self.adds_device().then(|| name.clone()))?;
        watch(self)?;
        self.remove(self.agent.device.exists().then_some(name))?;
        Ok(self.agent.device.add()?)
    }

    /// Adds or removes the device, as the workload's name says.
    pub(super) fn change_registration(&mut self) -> Step<Call> {
        let (device, adds, start_ns) = (
            self.agent.device.clone(),
            self.adds_device(),
            monotonic_ns(),
        );
        let reach = |run: &mut Self, is_everywhere| {
            run.memory()
                .allocations
                .reach_everywhere(is_everywhere)
                .or_cannot_run("cannot watch the kernel's threads")
        };
        reach(self, true)?;
        let change = Background::begin(move || {
            if adds {
                device.register()
            } else {
                device::unregister(&device.name)
            }
        });
        let outcome = change.finish("the device cannot be added or removed");
        thread::sleep(AFTERMATH);
        reach(self, false)?;
        let errno = outcome
            .map_err(Halt::Hang)?
            .err()
            .map(|error| Errno(error.raw_os_error().unwrap_or(libc::EIO)));
        Ok(Call {
            pid: std::process::id(),
            tid: 0,
            verb: if adds {
                "register_device"
            } else {
                "unregister_device"
            }
            .into(),
            errno,
            start_ns,
            end_ns: monotonic_ns(),
            bad_status: false,
            cost: None,
        })
    }
}
