//! A trial that looks at what its fault has left behind in the driver.

use std::{mem, time::Duration};

use rdmalab_protocol::{
    Context, Error, Fault, FaultKind, Firing, Observation, Probes,
    sweep::{ANNOUNCEMENT, Case, DriverAudit},
    workload::{Event, Quirk, Spec},
};
use rdmalab_verbs::tamper::Aim;

use super::{
    execution::{Execution, Halt, Step},
    leaks::unfreed,
    second_device,
};
use crate::{
    clock::host_seconds,
    faults::memory::Memory,
    kernel_log::KernelLog,
    model::model,
    probes::{Watch, baseline},
    worker::{Workers, message::PassOptions},
};

/// What the kernel accepts by mistake stays until the process ends.
const PASSES_PER_PROCESS: usize = 24;
/// With a fault, a program may take this many times as long as it did without, and this much more.
const SLOWER: u32 = 4;
const GRACE: Duration = Duration::from_secs(5);

impl Execution<'_> {
    pub(super) fn watch(&mut self) -> &mut Watch {
        self.watch.as_mut().expect("`with_worker` has checked it")
    }

    pub(super) fn memory(&mut self) -> &mut Memory {
        self.faults
            .memory
            .as_mut()
            .expect("it comes with the watch")
    }

    /// Lends `work` the forking worker, once the workload has had its warm-up on this target.
    pub(super) fn with_worker(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Workers) -> Step,
    ) -> Step {
        let worker = self.watch.as_mut().and_then(|watch| watch.worker.take());
        let mut worker = worker.or_cannot_run("the target was not prepared for an audit")?;
        let name = self.trial.workload.name.clone();
        self.ending.driver = Some(DriverAudit::default());
        let mut outcome = Ok(());
        if self.watch().warm.insert(name) {
            self.relay.is_muted = true;
            outcome = self.attempt(&mut worker, None);
            self.relay.is_muted = false;
        }
        let outcome = outcome.and_then(|()| work(self, &mut worker));
        let exits = self.watch().exits.as_mut().map(|exits| exits.take());
        self.found().exits = exits.unwrap_or_default();
        self.watch().worker = Some(worker);
        outcome
    }

    pub(super) fn audit(&mut self) -> Step {
        let mut kernel_log = KernelLog::mark()?;
        // Each bad argument goes to the kernel's log, which is too much for every trial.
        let announces = self
            .watch
            .as_ref()
            .is_some_and(|watch| watch.warm.is_empty());
        if let (Some(watch), [_, ..]) = (&mut self.watch, &self.trial.faults[..]) {
            watch.function_trace = None;
        }
        match self.with_worker(|run, worker| run.attempt(worker, Some(announces))) {
            Err(Halt::Hang(hang)) => self.ending.hang = Some(hang),
            other => other?,
        }
        self.found().kernel_log = kernel_log.read();
        Ok(())
    }

    pub(super) fn found(&mut self) -> &mut DriverAudit {
        self.ending.driver.get_or_insert_default()
    }

    /// Runs the workload, and compares the driver's state with what it was. A warm-up has no
    /// `announces`. It has no fault either, and is expected to leave caches behind.
    fn attempt(&mut self, worker: &mut Workers, announces: Option<bool>) -> Step {
        let (name, is_warm_up) = (self.agent.device.name.clone(), announces.is_none());
        let modules = self.memory().modules.clone();
        // These count the whole machine's, so on a real host they move with its other users. What
        // the workload leaks there shows in its own allocations and its own pinned pages.
        let is_alone = self.agent.is_lab && !is_warm_up;
        // A device that is a model makes objects of its own on first use, and lists those that stay.
        // So does the RDMA core, whose clients share CQs until the device goes.
        let is_counted = is_alone && model().is_none() && !self.trial.workload.has(Quirk::InKernel);
        let objects = is_counted.then(|| baseline::objects(&name)).transpose()?;
        let holdings = is_alone.then(|| baseline::holdings(&modules)).transpose()?;
        let counters = self.watch().counters.as_mut();
        let counters = counters.map(|counters| counters.read(&name)).transpose()?;
        self.memory().allocations.forget_live();
        let second = second_device::add(&self.trial.workload, &self.agent.device)?;

        self.provoke(worker, announces)?;
        self.recover(worker)?;
        self.settle()?;

        self.compare(objects, || baseline::objects(&name))?;
        self.compare_counters(counters, &name, is_warm_up)?;
        let own = self.agent.device.is_ours.then_some(name);
        self.remove(second.into_iter().chain(own))?;
        if !is_warm_up {
            self.found().unfreed = unfreed(self.memory())?;
        }
        self.find_firmware_objects(is_warm_up)?;
        if self.agent.device.is_ours {
            self.agent.device.add()?;
        }
        self.compare(holdings, || baseline::holdings(&modules))?;
        baseline::check_poison();
        match self.faults.dropped()? {
            0 => Ok(()),
            lost => {
                Err(Error::CannotRun(format!("{lost} allocations could not be followed")).into())
            }
        }
    }

    /// The run with the fault armed.
    fn provoke(&mut self, worker: &mut Workers, announces: Option<bool>) -> Step {
        let faults = if announces.is_some() {
            &self.trial.faults[..]
        } else {
            &[]
        };
        let spec = &Spec {
            retry: self.trial.workload.retry && announces.is_some(),
            ..self.trial.workload.clone()
        };
        if let Some(script) = &self.trial.script {
            return self.play(worker, script, announces);
        } else if spec.has(Quirk::Registers) {
            return self.around_registration(|run| {
                run.under_faults(faults, |run| {
                    let call = run.change_registration()?;
                    run.pass_on(Observation::Workload(Event::Call(call)));
                    Ok(())
                })
            });
        } else if spec.is_program() {
            let (began, limit) = (host_seconds(), self.watch().program_limit);
            self.under_faults(faults, |run| run.program(limit))?;
            if announces.is_none() {
                self.watch().program_limit =
                    Duration::from_secs(host_seconds() - began + 1) * SLOWER + GRACE;
            }
            return Ok(());
        } else if let [fault] = faults
            && fault.kind() == FaultKind::Argument
        {
            return self.under_faults(&[], |run| {
                run.send_each_wrong_value(worker, fault, announces == Some(true))
            });
        }
        worker.fork(self.agent)?;
        self.under_faults(faults, |run| {
            if run.can_be_absorbed() && announces.is_some() {
                run.memory().list()?;
            }
            run.wherever_it_runs(|run| run.work(worker, spec))?;
            // A driver may hold up a removal until the device is closed.
            let is_under_traffic = faults.iter().any(|fault| fault.kind().is_under_traffic());
            if spec.has(Quirk::Abandons) || is_under_traffic {
                run.exit(worker)?;
            }
            Ok(())
        })?;
        if faults.iter().any(|fault| fault.kind().kills()) {
            worker.signal.take_if(|signal| *signal == libc::SIGKILL);
        }
        Ok(())
    }

    /// A pass goes on until the kernel accepts a wrong value, and the next pass starts after that one.
    fn send_each_wrong_value(
        &mut self,
        worker: &mut Workers,
        fault: &Fault,
        announces: bool,
    ) -> Step {
        let (mut next, mut passes, mut has_fired) = (Some(0), 0, false);
        while let Some(from) = next {
            worker.fork(self.agent)?;
            let aim = Aim {
                verb: fault.site.function.clone(),
                nth: fault.trigger.after as u32 + 1,
                from,
                announcement: announces.then(|| ANNOUNCEMENT.into()),
            };
            let options = PassOptions {
                intercepts: true,
                aim: Some(aim),
                ..PassOptions::default()
            };
            let (events, record) = self.collect(worker, &self.trial.workload, options)?;
            passes += 1;
            // An accepted value may have spoilt the open device, so the request gets a new process.
            let was_missed = record.altered.is_empty() && passes > 1;
            next = record.next.or(was_missed.then_some(from));
            if let Some(&(time_ns, _)) = record.altered.first()
                && !mem::replace(&mut has_fired, true)
            {
                self.pass_on(Observation::Fired(Firing::new(0, time_ns)));
            }
            for event in events {
                if next.is_none() && matches!(event, Event::Skipped { .. }) {
                    self.pass_on(Observation::Workload(event));
                }
            }
            self.pass_on(Observation::Altered(record.altered));
            if was_missed || next.is_none() || passes == PASSES_PER_PROCESS {
                self.exit(worker)?;
                passes = 0;
            }
        }
        Ok(())
    }

    /// Makes the same calls again, in the same process if it lives, and then moves data.
    fn recover(&mut self, worker: &mut Workers) -> Step {
        let spec = &self.trial.workload;
        let again = (!spec.has(Quirk::Abandons) && !spec.is_program()).then_some(&*spec.name);
        worker.fork(self.agent)?;
        let moving_data = (!spec.has(Quirk::ChecksData)).then_some("send");
        let mut absorbed = self.absorbed().filter(|_| self.can_be_absorbed());
        for name in again.into_iter().chain(moving_data) {
            let spec = Case::control(name).trial(Probes::Usual).workload;
            if absorbed.is_some() {
                self.memory().list()?;
            }
            let (events, _) = self.collect(worker, &spec, PassOptions::default())?;
            if let Some(absorbed) = absorbed.take() {
                self.found().early_end = self.find_early_end(&absorbed, &events);
                self.faults.disarm();
            }
            let is_trouble = |event: &Event| match event {
                Event::Call(call) => call.failed(),
                Event::Skipped { .. } => !self.relay.was_skipped,
                _ => true,
            };
            let troubles = Vec::from_iter(events.into_iter().filter(is_trouble));
            if !troubles.is_empty() {
                for event in troubles {
                    self.pass_on(Observation::Recovery(event));
                }
                break;
            }
        }
        self.found().pinned_kib = self.exit(worker)?;
        self.ending.signal = worker.signal.take();
        Ok(())
    }
}
