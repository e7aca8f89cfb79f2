//! Runs one case, and every check that follows it.

use std::{
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use rdmalab_devices::Request;
use rdmalab_protocol::{
    Context, Error, Result,
    sweep::{ANNOUNCEMENT, Case, EXIT, FaultKind, Firing, Seen, Stop, Try, Unfreed},
};
use rdmalab_verbs::tamper::Aim;
use rdmatrace_model::record::{MismatchKind, Record};

use super::{
    baseline,
    message::{Manner, Traffic},
    own_program,
    process::{CaseError, Step, Worker, await_from},
    second_device,
    testbed::Testbed,
};
use crate::{
    agent::{Agent, Emit},
    clock::monotonic_ns,
    instruments::Instruments,
    model::model,
};

/// The workloads that check their own data. Any other is followed by the first.
const MOVE_DATA: [&str; 7] = ["send", "write", "read", "atomic", "ud", "mw", "cm"];
/// How long traffic goes on around a disturbance.
const FLOW: Duration = Duration::from_millis(2);
/// For the work that a closed device leaves to the background.
const TEARDOWN: Duration = Duration::from_millis(200);
/// A tracer may hold a record back to fold it.
const TRACER_DELAY: Duration = Duration::from_millis(100);

/// What these functions allocate belongs to the network stack, which keeps it as it sees fit.
const NETWORK_CACHES: [&str; 2] = ["__neigh_create+", "dst_alloc+"];
/// What the kernel accepts by mistake stays until the process ends.
const PASSES_PER_PROCESS: usize = 24;

pub(crate) fn run(job: Try, agent: &mut Agent, emit: Emit<Seen>) -> Result<()> {
    let mut log = agent.kernel_log()?;
    let mut testbed = Testbed::take(agent, &job.rig)?;
    let is_first = testbed.warm.is_empty();
    if job.case.fault != FaultKind::None {
        testbed.function_trace = None;
    }
    let mut seen = Instruments::with(agent, |agent, instruments| {
        let is_cold = testbed.warm.insert(job.case.workload.clone());
        let mut attempt = |case: &Case, checked| {
            attempt(&mut testbed, instruments, agent, case, checked, is_first)
        };
        let warm_up = is_cold.then(|| attempt(&job.case.without_fault(), false));
        match warm_up.transpose()? {
            Some(seen) if seen.hang.is_some() => Ok(seen),
            _ => attempt(&job.case, true),
        }
    })?;
    seen.kernel_log = log.read();
    seen.exits
        .extend(testbed.exits.iter_mut().flat_map(|exits| exits.take()));
    agent.keep(testbed);
    emit(seen);
    Ok(())
}

fn attempt(
    testbed: &mut Testbed,
    instruments: &mut Instruments,
    agent: &mut Agent,
    case: &Case,
    checked: bool,
    announces: bool,
) -> Result<Seen> {
    let mut trial = Trial {
        testbed,
        instruments,
        agent,
        announces,
        case,
        checked,
        seen: Seen::default(),
        removal: None,
    };
    match trial.run() {
        Ok(()) => {}
        Err(CaseError::Hang(what, stack)) => trial.seen.hang = Some((what, stack)),
        Err(CaseError::Error(error)) => return Err(error),
    }
    Ok(trial.seen)
}

struct Trial<'a> {
    testbed: &'a mut Testbed,
    instruments: &'a mut Instruments,
    agent: &'a mut Agent,
    /// Each bad argument goes to the kernel's log, which is too much for every case.
    announces: bool,
    case: &'a Case,
    /// False for a warm-up, which is expected to leave caches behind.
    checked: bool,
    seen: Seen,
    removal: Option<Removal>,
}

impl Trial<'_> {
    fn run(&mut self) -> Step {
        let name = self.agent.device().name.clone();
        // These count the whole machine's, so on a real host they move with its other users. What
        // the workload leaks there shows in its own allocations and its own pinned pages.
        let is_alone = self.agent.is_lab();
        let objects = is_alone.then(|| baseline::objects(&name)).transpose()?;
        let holdings = is_alone.then(|| baseline::holdings(&self.testbed.modules));
        let holdings = holdings.transpose()?;
        let counters = self
            .testbed
            .private
            .as_mut()
            .map(|private| private.read(&name))
            .transpose()?;
        self.testbed.allocations.forget_live();
        let dropped = self.dropped()?;
        let second = second_device::add(&self.case.workload, self.agent.device())?;

        match self.case.fault {
            _ if !self.case.command.is_empty() => self.run_program()?,
            FaultKind::Argument => self.send_bad_arguments()?,
            _ => self.provoke()?,
        }
        self.recover()?;
        self.seen.signal = self.testbed.worker.signal.take();
        self.read_tracer()?;

        // mlx5 makes objects of its own on first use. The model's audit sees every one that stays.
        if let Some(objects) = objects.filter(|_| model().is_none()) {
            self.compare(&objects, || baseline::objects(&name))?;
        }
        self.compare_counters(counters, &name)?;
        let own = self.agent.device().is_ours.then_some(name);
        for name in second.into_iter().chain(own) {
            Removal::begin(&name).finish()?;
        }
        self.find_unfreed()?;
        self.find_firmware_objects()?;
        if self.agent.device().is_ours {
            self.agent.device_mut().add()?;
        }
        let modules = self.testbed.modules.clone();
        if let Some(holdings) = holdings {
            self.compare(&holdings, || baseline::holdings(&modules))?;
        }
        baseline::check_poison();
        match self.dropped()? - dropped {
            0 => Ok(()),
            lost => {
                Err(Error::CannotRun(format!("{lost} allocations could not be followed")).into())
            }
        }
    }

    fn dropped(&self) -> Result<u64> {
        self.testbed
            .allocations
            .dropped()
            .or_cannot_run("follow kernel memory")
    }

    /// The pass with the fault armed.
    fn provoke(&mut self) -> Step {
        let (case, device) = (self.case, self.agent.device());
        self.testbed.worker.fork(device.into())?;
        self.testbed.arm(case, self.instruments)?;
        let mut disturbed_ns = None;
        let disturb = |worker: &Worker| {
            thread::sleep(FLOW);
            if case.fault.kills() {
                worker.kill();
            } else if case.fault == FaultKind::RemoveAddress {
                device.set_address(false)?;
            } else {
                self.removal = Some(Removal::begin(&device.name));
            }
            disturbed_ns = Some(monotonic_ns());
            thread::sleep(FLOW);
            Ok(())
        };
        let is_disturbed = FaultKind::UNDER_TRAFFIC.contains(&case.fault);
        let manner = Manner {
            traffic: if is_disturbed {
                Traffic::UntilStopped
            } else {
                Traffic::Counted
            },
            retries: case.retry,
            ..Manner::default()
        };
        let pass = self
            .testbed
            .worker
            .run_disturbed(&case.workload, manner, disturb);
        // A driver may hold up a removal until the device is closed.
        let exits = case.workload == EXIT || disturbed_ns.is_some();
        let ended = pass.and_then(|(pass, _)| {
            self.seen.pass = pass;
            exits.then(|| self.testbed.worker.exit()).transpose()
        });
        self.seen.firings = self.testbed.disarm(case, self.instruments)?;
        ended?;
        let disturbance = disturbed_ns.map(|time_ns| Firing {
            time_ns,
            chain: Vec::new(),
        });
        self.seen.firings.extend(disturbance);
        if case.fault.kills() {
            self.testbed
                .worker
                .signal
                .take_if(|signal| *signal == libc::SIGKILL);
        }
        if let Some(removal) = self.removal.take() {
            removal.finish()?;
            self.agent.device_mut().add()?;
        } else if case.fault == FaultKind::RemoveAddress && disturbed_ns.is_some() {
            self.agent.device().set_address(true)?;
            self.agent.device_mut().await_usable()?;
        }
        Ok(())
    }

    fn run_program(&mut self) -> Step {
        self.testbed.arm(self.case, self.instruments)?;
        let ran = own_program::run(self.agent, &self.case.command, self.testbed);
        self.seen.firings = self.testbed.disarm(self.case, self.instruments)?;
        let (ended, limit) = ran?;
        if !self.checked {
            self.testbed.program_limit = limit;
        }
        self.seen.program = Some(ended);
        Ok(())
    }

    /// A pass goes on until the kernel accepts an alteration, and the next one starts after that.
    fn send_bad_arguments(&mut self) -> Step {
        let (case, worker) = (self.case, &mut self.testbed.worker);
        let (mut next, mut passes) = (Some(0), 0);
        while let Some(from) = next {
            if !worker.is_alive() {
                worker.fork(self.agent.device().into())?;
            }
            let aim = Some(Aim {
                verb: case.call.clone().unwrap_or_default(),
                nth: case.nth.unwrap_or(1),
                from,
                announcement: self.announces.then(|| ANNOUNCEMENT.into()),
            });
            let (pass, record) = worker.run_as(
                &case.workload,
                Manner {
                    intercepts: true,
                    aim,
                    ..Manner::default()
                },
            )?;
            passes += 1;
            // An accepted argument may have spoilt the open device, so the request gets a new process.
            let was_missed = record.altered.is_empty() && passes > 1;
            self.seen.pass.altered.extend(record.altered);
            self.seen.pass.stop = pass.stop.filter(|(stop, _)| *stop == Stop::Unsupported);
            next = record.next.or(was_missed.then_some(from));
            if was_missed || next.is_none() || passes == PASSES_PER_PROCESS {
                worker.exit()?;
                passes = 0;
            }
        }
        let first = self.seen.pass.altered.first();
        self.seen.firings.extend(first.map(|&(time_ns, _)| Firing {
            time_ns,
            chain: Vec::new(),
        }));
        Ok(())
    }

    /// The same calls again, in the same process if it lives, and then data.
    fn recover(&mut self) -> Step {
        let (worker, workload) = (&mut self.testbed.worker, self.case.workload.as_str());
        if !worker.is_alive() {
            worker.fork(self.agent.device().into())?;
        }
        let lacking = matches!(self.seen.pass.stop, Some((Stop::Unsupported, _)));
        let again =
            (workload != EXIT && self.case.command.is_empty() && !lacking).then_some(workload);
        let data = (!MOVE_DATA.contains(&workload)).then_some(MOVE_DATA[0]);
        for workload in again.into_iter().chain(data) {
            if self.seen.recovery.is_none() && worker.is_alive() {
                self.seen.recovery = worker.run(workload)?.complaint();
            }
        }
        let pinned_kib = worker.exit()?;
        // A region or a queue that could not be destroyed is rightly still pinned.
        let is_kept = |call: &rdmalab_protocol::sweep::Call| {
            call.failed && (call.verb == "dereg_mr" || call.verb.starts_with("destroy_"))
        };
        if pinned_kib != 0
            && self.seen.recovery.is_none()
            && !self.seen.pass.calls.iter().any(is_kept)
        {
            let what = "KiB charged to the process's memlock limit";
            self.seen.kept.push((what.into(), pinned_kib));
        }
        Ok(())
    }

    fn read_tracer(&mut self) -> Result<()> {
        let Some(tracer) = &mut self.instruments.tracer else {
            return Ok(());
        };
        thread::sleep(TRACER_DELAY);
        tracer.quota().check()?;
        if !tracer.is_running() {
            return Err(Error::CannotRun("the tracer ended in mid-sweep".into()));
        }
        // Each case has room for the records of a few failures.
        tracer.quota().allow(4);
        let (seen, lines) = (&mut self.seen, tracer.drain());
        for record in lines
            .iter()
            .filter_map(|line| serde_json::from_str(&line.text).ok())
        {
            match (record, seen.pass.first_failure()) {
                (Record::Incident(incident), Some(call))
                    if !incident.benign
                        && seen.origin.is_empty()
                        && call.spans(incident.first_ns) =>
                {
                    seen.origin = incident.chain.iter().map(ToString::to_string).collect();
                }
                (Record::Mismatch(lie), _)
                    if lie.kind == MismatchKind::Swallowed
                        && seen.pass.call_at(lie.time_ns).is_some() =>
                {
                    seen.swallowed = lie.origin.as_deref().map(String::from);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn compare(
        &mut self,
        before: &baseline::Counts,
        count: impl Fn() -> Result<baseline::Counts>,
    ) -> Result<()> {
        if self.checked {
            let kept = baseline::once_settled(|| Ok(baseline::differences(before, count()?)))?;
            self.seen.kept.extend(kept);
        }
        Ok(())
    }

    /// A warm-up shows which of the driver's counters move even when nothing fails.
    fn compare_counters(&mut self, before: Option<baseline::Counts>, device: &str) -> Result<()> {
        let Some((private, before)) = self.testbed.private.as_mut().zip(before) else {
            return Ok(());
        };
        let mut moved = || Ok(baseline::differences(&before, private.read(device)?));
        if self.checked {
            self.seen.kept.extend(baseline::once_settled(moved)?);
        } else {
            thread::sleep(TEARDOWN);
            let drifting = moved()?;
            private
                .drifting
                .extend(drifting.into_iter().map(|(name, _)| name));
        }
        Ok(())
    }

    /// With the device removed, not even the driver's caches should be left.
    fn find_firmware_objects(&mut self) -> Result<()> {
        let Some(model) = model() else { return Ok(()) };
        let left = model.ask(Request::Audit { mark: true })?;
        let spare = (left.cached_keys > 0).then(|| ("spare memory key".into(), left.cached_keys));
        let named = |(kind, count)| (format!("firmware objects of kind {kind}"), count as i64);
        if self.checked {
            self.seen
                .kept
                .extend(left.objects.into_iter().chain(spare).map(named));
        }
        self.seen.unknown_commands = left.unknown.into_keys().collect();
        Ok(())
    }

    fn find_unfreed(&mut self) -> Result<()> {
        if !self.checked {
            return Ok(());
        }
        let followed = baseline::once_settled(|| {
            let live = self
                .testbed
                .allocations
                .live()
                .into_iter()
                .map(|allocation| Unfreed {
                    time_ns: allocation.time_ns,
                    bytes: allocation.bytes,
                    stack: self.testbed.print(&allocation),
                });
            let is_cached = |line: &String| NETWORK_CACHES.iter().any(|name| line.contains(name));
            Ok(live
                .filter(|one| !one.stack.iter().any(is_cached))
                .collect())
        })?;
        let is_ours = |line: &String| {
            self.testbed
                .modules
                .iter()
                .any(|m| line.contains(&format!("[{m}]")))
        };
        let scanned = baseline::unreferenced_memory().into_iter();
        let scanned = scanned
            .filter(|stack| stack.iter().any(is_ours))
            .map(|stack| Unfreed {
                time_ns: 0,
                bytes: 0,
                stack,
            });
        self.seen.unfreed = followed.into_iter().chain(scanned).collect();
        Ok(())
    }
}

/// A removal of the device, on a thread that may never come back.
struct Removal {
    tid: u32,
    outcome: Receiver<Result<()>>,
}

impl Removal {
    fn begin(name: &str) -> Self {
        let ((started, tid), (done, outcome)) = (mpsc::channel(), mpsc::channel());
        let name = name.to_owned();
        thread::spawn(move || {
            let _ = started.send(nix::unistd::gettid().as_raw() as u32);
            let _ = done.send(crate::device::remove(&name));
        });
        Self {
            tid: tid.recv().unwrap_or_default(),
            outcome,
        }
    }

    fn finish(self) -> Step {
        Ok(await_from(
            &self.outcome,
            self.tid,
            "the device cannot be removed",
        )??)
    }
}
