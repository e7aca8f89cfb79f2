//! Runs one case, and every check that follows it.

use std::{
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use rdmalab_firmware::Request;
use rdmalab_protocol::{
    Context, Error, Limits, Result, Wait,
    sweep::{Case, EXIT, FaultKind, Firing, Seen, Stop, Unfreed},
};
use rdmatrace_model::record::{MismatchKind, Record};
use serde::{Deserialize, Serialize};

use super::{
    baseline,
    message::Traffic,
    process::{CaseError, Step, Worker, await_from},
    testbed::{Allocator, Testbed},
};
use crate::{
    agent::Agent, clock::monotonic_ns, device::Device, firmware::process::model,
    instruments::Instruments, job::Job,
};
/// The workloads that check their own data. Any other is followed by the first.
const MOVE_DATA: [&str; 7] = ["send", "write", "read", "atomic", "ud", "mw", "cm"];
/// How long traffic goes on around a disturbance.
const FLOW: Duration = Duration::from_millis(2);
/// A tracer may hold a record back to fold it.
const TRACER_DELAY: Duration = Duration::from_millis(100);

/// The job that runs one case.
#[derive(Serialize, Deserialize)]
pub struct Try {
    pub case: Case,
    /// Absent if this kernel cannot fail allocations.
    pub allocator: Option<Allocator>,
}

impl Job for Try {
    const NAME: &'static str = "sweep.try";
    type Event = Seen;

    fn deadline(&self, limits: &Limits) -> Duration {
        limits.of(Wait::LongJob)
    }

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Seen) + Sync)) -> Result<()> {
        let mut log = agent.kernel_log()?;
        let mut testbed = Testbed::take(agent, self.allocator.as_ref())?;
        if self.case.fault != FaultKind::None {
            testbed.function_trace = None;
        }
        let mut seen = Instruments::with(agent, |agent, instruments| {
            let is_cold = testbed.warm.insert(self.case.workload.clone());
            let mut attempt =
                |case: &Case, checked| attempt(&mut testbed, instruments, agent, case, checked);
            let warm_up = is_cold.then(|| attempt(&Case::control(&self.case.workload), false));
            match warm_up.transpose()? {
                Some(seen) if seen.hang.is_some() => Ok(seen),
                _ => attempt(&self.case, true),
            }
        })?;
        seen.kernel_log = log.read();
        agent.keep(testbed);
        emit(seen);
        Ok(())
    }
}

fn attempt(
    testbed: &mut Testbed,
    instruments: &mut Instruments,
    agent: &mut Agent,
    case: &Case,
    checked: bool,
) -> Result<Seen> {
    let mut trial = Trial {
        testbed,
        instruments,
        device: agent.device_mut(),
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
    device: &'a mut Device,
    case: &'a Case,
    /// False for a warm-up, which is expected to leave caches behind.
    checked: bool,
    seen: Seen,
    removal: Option<Removal>,
}

impl Trial<'_> {
    fn run(&mut self) -> Step {
        let objects = baseline::objects(&self.device.name)?;
        let holdings = baseline::holdings(&self.testbed.modules)?;
        self.testbed.allocations.forget_live();
        let dropped = self.dropped()?;
        self.provoke()?;
        self.recover()?;
        self.seen.signal = self.testbed.worker.signal.take();
        self.read_tracer()?;

        let name = self.device.name.clone();
        self.compare(&objects, || baseline::objects(&name))?;
        if self.device.is_ours {
            Removal::begin(self.device).finish()?;
        }
        self.find_unfreed()?;
        self.find_firmware_objects()?;
        if self.device.is_ours {
            self.device.add()?;
        }
        let modules = self.testbed.modules.clone();
        self.compare(&holdings, || baseline::holdings(&modules))?;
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
        let (case, device) = (self.case, &*self.device);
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
                self.removal = Some(Removal::begin(device));
            }
            disturbed_ns = Some(monotonic_ns());
            thread::sleep(FLOW);
            Ok(())
        };
        let pass = match FaultKind::UNDER_TRAFFIC.contains(&case.fault) {
            true => {
                (self.testbed.worker).run_disturbed(&case.workload, Traffic::UntilStopped, disturb)
            }
            false => self.testbed.worker.run(&case.workload),
        };
        // A driver may hold up a removal until the device is closed.
        let exits = case.workload == EXIT || disturbed_ns.is_some();
        let ended = pass.and_then(|pass| {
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
            self.device.add()?;
        } else if case.fault == FaultKind::RemoveAddress && disturbed_ns.is_some() {
            self.device.set_address(true)?;
            self.device.await_usable()?;
        }
        Ok(())
    }

    /// The same calls again, in the same process if it lives, and then data.
    fn recover(&mut self) -> Step {
        let (worker, workload) = (&mut self.testbed.worker, self.case.workload.as_str());
        if !worker.is_alive() {
            worker.fork((&*self.device).into())?;
        }
        let lacking = matches!(self.seen.pass.stop, Some((Stop::Unsupported, _)));
        let again = (workload != EXIT && !lacking).then_some(workload);
        let data = (!MOVE_DATA.contains(&workload)).then_some(MOVE_DATA[0]);
        for workload in again.into_iter().chain(data) {
            if self.seen.recovery.is_none() && worker.is_alive() {
                self.seen.recovery = worker.run(workload)?.complaint();
            }
        }
        let pinned_kib = worker.exit()?;
        // A region that could not be destroyed is rightly still pinned.
        let is_kept = |call: &rdmalab_protocol::sweep::Call| call.failed && call.verb == "dereg_mr";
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
        let live = baseline::once_settled(|| Ok(self.testbed.allocations.live()))?;
        let followed = live.iter().map(|allocation| Unfreed {
            time_ns: allocation.time_ns,
            bytes: allocation.bytes,
            stack: self.testbed.print(allocation),
        });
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
        self.seen.unfreed = followed.chain(scanned).collect();
        Ok(())
    }
}

/// A removal of the device, on a thread that may never come back.
struct Removal {
    tid: u32,
    outcome: Receiver<Result<()>>,
}

impl Removal {
    fn begin(device: &Device) -> Self {
        let ((started, tid), (done, outcome)) = (mpsc::channel(), mpsc::channel());
        let name = device.name.clone();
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
