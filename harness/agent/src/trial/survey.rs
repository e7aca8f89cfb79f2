//! A trial that lists what each verb of a workload allocates, executes and sends.

use rdmalab_protocol::{
    Observation,
    sweep::{EXIT, Reach, Sent},
    workload::{Event, Quirk},
};

use super::{
    execution::{Execution, Step},
    second_device,
};
use crate::{
    function_trace::FunctionTrace,
    probes::reach,
    worker::{Workers, message::PassOptions},
};

impl Execution<'_> {
    pub(super) fn survey(&mut self) -> Step {
        self.with_worker(|run, worker| {
            let second = second_device::add(&run.trial.workload, &run.agent.device)?;
            let reach = match run.trial.workload.has(Quirk::Registers) {
                true => run.find_reach_of_registration()?,
                false => run.find_reach(worker)?,
            };
            // The next trial starts from a new device, as every trial does.
            let device = &run.agent.device;
            let own = device.is_ours.then(|| device.name.clone());
            run.remove(second.into_iter().chain(own.clone()))?;
            own.map(|_| run.agent.device.add()).transpose()?;
            run.pass_on(Observation::Surveyed(Box::new(reach)));
            Ok(())
        })
    }

    fn find_reach_of_registration(&mut self) -> Step<Reach> {
        let (mut found, driver) = (Reach::default(), self.agent.device.module.clone());
        self.around_registration(|run| {
            run.faults.arm(run.agent, &[], 0)?;
            run.memory().list()?;
            reach::list_commands(true)?;
            let calls = [run.change_registration()?];
            let listed = reach::list_commands(false)?;
            run.faults.disarm();
            let requests = reach::requests(run.memory(), &calls, &driver);
            found.commands = reach::commands(listed, &calls, &requests);
            found.requests = requests.into_iter().map(|(_, request)| request).collect();
            Ok(())
        })?;
        Ok(found)
    }

    fn find_reach(&mut self, worker: &mut Workers) -> Step<Reach> {
        let (spec, modules) = (&self.trial.workload, self.agent.device.modules());
        // A skipped function says little about a user's program.
        let code = self.watch().code.clone().filter(|_| !spec.is_program());
        let kept = self.watch().function_trace.take();
        let open = || kept.map_or_else(|| FunctionTrace::new(&modules), Ok);
        let trace = code.is_some().then(open).transpose()?;
        self.faults.arm(self.agent, &[], 0)?;
        worker.fork(self.agent)?;
        self.memory().list()?;
        if let Some(trace) = &trace {
            trace.start(&worker.pids())?;
        }
        reach::list_commands(true)?;
        let intercepting = PassOptions {
            intercepts: true,
            ..PassOptions::default()
        };
        let (events, record) = match spec.is_program() {
            true => {
                self.exit(worker)?;
                let limit = self.watch().program_limit;
                self.program(limit).map(|()| Default::default())?
            }
            false => self.wherever_it_runs(|run| run.collect(worker, spec, intercepting))?,
        };
        let abandons = spec.has(Quirk::Abandons);
        if abandons {
            self.exit(worker)?;
        }
        let listed = reach::list_commands(false)?;
        let text = trace.as_ref().map(FunctionTrace::stop).transpose()?;
        self.faults.disarm();
        self.exit(worker)?;
        self.watch().function_trace = trace;

        let calls = Vec::from_iter(events.into_iter().filter_map(|event| match event {
            Event::Call(call) => Some(call),
            _ => None,
        }));
        let driver = self.agent.device.module.clone();
        let requests = reach::requests(self.memory(), &calls, &driver);
        let sent = record.sent.into_iter().map(|one| Sent {
            verb: one.verb,
            nth: one.nth,
            signature: one.signature,
        });
        let mut found = Reach {
            commands: reach::commands(listed, &calls, &requests),
            requests: requests.into_iter().map(|(_, request)| request).collect(),
            sent: sent.collect(),
            ..Reach::default()
        };
        // Only the kernel's stack names the verb of a call that was not recorded.
        let is_unrecorded = spec.is_program() || spec.has(Quirk::Unrecorded);
        for request in &mut found.requests {
            if is_unrecorded && request.verb == EXIT {
                request.verb = reach::verb_of(&request.chain);
            }
        }
        for command in found.commands.iter_mut().filter(|_| spec.is_program()) {
            command.verb = command.site.function.clone();
        }
        if let (Some(text), Some(code)) = (text, &code) {
            found.functions = reach::functions(&text, &calls);
            found.executions = reach::executions(self.agent, &text, &calls, code)?;
        }
        // The driver also sends commands of its own accord, and the trace's clock is so coarse that
        // a function can seem to run outside every verb.
        if !abandons {
            found.commands.retain(|command| command.verb != EXIT);
            found.executions.retain(|call| call.verb != EXIT);
        }
        Ok(found)
    }
}
