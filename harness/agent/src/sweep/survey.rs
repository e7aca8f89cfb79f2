//! Finds what each verb of a workload allocates and executes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rdmalab_bpf::allocation::Mode;
use rdmalab_protocol::{
    CodeFacts, FailureStyle, Layer, Result, Site, Value,
    sweep::{
        Case, Command, EXIT, Execution, Pass, REFUSALS, Reach, Request, Sent, Survey, sends_command,
    },
};
use rdmatrace_model::symbol::plain_name;

use super::{
    message::Manner,
    own_program, second_device,
    testbed::{Testbed, names},
};
use crate::{
    agent::{Agent, Emit},
    function_trace::{self, FunctionTrace},
    inject::Inspector,
    model::model,
};

pub(crate) fn survey(job: Survey, agent: &mut Agent, emit: Emit<Reach>) -> Result<()> {
    let mut testbed = Testbed::take(agent, &job.rig)?;
    let Case {
        workload, command, ..
    } = &job.control;
    if job.code.is_some() && testbed.function_trace.is_none() {
        testbed.function_trace = Some(FunctionTrace::new(&testbed.modules)?);
    }
    let second = second_device::add(workload, agent.device())?;
    let pid = testbed.worker.fork(agent.device().into())?;
    testbed.watch(Mode::List)?;
    testbed
        .function_trace
        .iter()
        .try_for_each(|trace| trace.start(&[pid]))?;
    list_commands(true)?;
    let (pass, record) = if command.is_empty() {
        testbed.worker.run_as(
            workload,
            Manner {
                intercepts: true,
                ..Manner::default()
            },
        )?
    } else {
        testbed.worker.exit()?;
        own_program::run(agent, command, &testbed)?;
        Default::default()
    };
    if workload == EXIT {
        testbed.worker.exit()?;
    }
    let listed = list_commands(false)?;
    let trace = testbed
        .function_trace
        .as_ref()
        .map(FunctionTrace::stop)
        .transpose()?;
    testbed.watch(Mode::Ignore)?;
    testbed.worker.exit()?;

    let sent = record.sent.into_iter().map(|one| Sent {
        verb: one.verb,
        nth: one.nth,
        signature: one.signature,
    });
    let requests = requests(&mut testbed, &pass, agent.device().driver());
    let mut reach = Reach {
        commands: commands(listed, &pass, &requests),
        requests: requests.into_iter().map(|(_, request)| request).collect(),
        sent: sent.collect(),
        ..Reach::default()
    };
    if !command.is_empty() || workload == REFUSALS {
        // Only the kernel's stack names the verb of a call that was not recorded.
        (reach.requests.iter_mut())
            .filter(|request| request.verb == EXIT)
            .for_each(|request| request.verb = own_program::verb_of(&request.chain));
    }
    if !command.is_empty() {
        reach
            .commands
            .iter_mut()
            .for_each(|command| command.verb = command.site.function.clone());
    }
    // The driver also sends commands of its own accord.
    reach
        .commands
        .retain(|command| command.verb != EXIT || workload == EXIT);
    if let (Some(trace), Some(code)) = (trace, &job.code) {
        reach.functions = functions(&trace, &pass);
        reach.executions = executions(agent, &trace, &pass, code)?;
        // The trace's clock is coarse, so by chance a call can seem to lie outside every verb.
        reach
            .executions
            .retain(|call| call.verb != EXIT || workload == EXIT);
    }
    second.as_deref().map(crate::device::remove).transpose()?;
    // The next case starts from a new device, as every case does.
    if agent.device().is_ours {
        crate::device::remove(&agent.device().name)?;
        agent.device_mut().add()?;
    }
    agent.keep(testbed);
    emit(reach);
    Ok(())
}

fn verb_at(pass: &Pass, time_ns: u64) -> String {
    pass.call_at(time_ns).map_or(EXIT, |call| &call.verb).into()
}

/// Starts or ends the firmware model's list of commands, and gives the list so far.
fn list_commands(goes_on: bool) -> Result<Vec<(u64, u16)>> {
    let reply = model().map(|model| model.ask(rdmalab_devices::Request::List(goes_on)));
    Ok(reply.transpose()?.unwrap_or_default().commands)
}

/// The driver allocates for each command just before it sends it, which shows who sends it.
fn commands(listed: Vec<(u64, u16)>, pass: &Pass, requests: &[(u64, Request)]) -> Vec<Command> {
    let sends = |(_, request): &&(u64, Request)| request.chain.iter().any(|it| sends_command(it));
    let mut senders = requests.iter().filter(sends).peekable();
    let (mut counts, mut turns) = (BTreeMap::new(), BTreeMap::new());
    let command = |(time_ns, opcode): (u64, u16)| {
        let known = model()?.device.command(&opcode.to_string()).ok()?;
        let call = pass.call_at(time_ns).map(|call| call.start_ns);
        let before = std::iter::from_fn(|| senders.next_if(|(at_ns, _)| *at_ns <= time_ns));
        let sender = before.last().filter(|_| !known.is_work_request);
        Some(Command {
            verb: verb_at(pass, time_ns),
            site: known.site,
            failure: Value::Firmware(known.usual_failure),
            chain: sender.map_or(Vec::new(), |(_, request)| request.chain.clone()),
            turn: *turns
                .entry((call, opcode))
                .and_modify(|turn| *turn += 1)
                .or_insert(1),
            nth: *counts
                .entry(opcode)
                .and_modify(|nth| *nth += 1)
                .or_insert(1),
        })
    };
    listed.into_iter().filter_map(command).collect()
}

/// Each with its time.
fn requests(testbed: &mut Testbed, pass: &Pass, driver: &str) -> Vec<(u64, Request)> {
    let mut counts: BTreeMap<_, u32> = BTreeMap::new();
    let mut turns: BTreeMap<_, u32> = BTreeMap::new();
    let listed = testbed.allocations.requests();
    let request = |allocation: &rdmalab_bpf::allocation::Allocation| {
        let (frames, callee) = testbed.request(allocation);
        let (chain, callee) = (names(&frames), callee?.to_owned());
        let nth = counts
            .entry((chain.first()?.clone(), callee.clone(), allocation.is_copy))
            .or_default();
        *nth += 1;
        let offsets: Vec<_> = frames.iter().map(|(_, offset)| *offset).collect();
        let call = pass.call_at(allocation.time_ns).map(|call| call.start_ns);
        let turn = turns
            .entry((call, chain.clone(), offsets.clone(), allocation.is_copy))
            .or_default();
        *turn += 1;
        Some((
            allocation.time_ns,
            Request {
                verb: verb_at(pass, allocation.time_ns),
                offsets,
                turn: *turn,
                is_copy: allocation.is_copy != 0,
                through_driver: frames.iter().any(|(symbol, _)| *symbol.module == *driver),
                chain,
                callee,
                nth: *nth,
            },
        ))
    };
    listed.iter().filter_map(request).collect()
}

fn functions(trace: &str, pass: &Pass) -> BTreeMap<String, BTreeSet<String>> {
    let mut by_verb = BTreeMap::<_, BTreeSet<_>>::new();
    for call in function_trace::calls(trace) {
        by_verb
            .entry(verb_at(pass, call.time_ns))
            .or_default()
            .insert(plain_name(call.function).into());
    }
    by_verb
}

fn executions(
    agent: &mut Agent,
    trace: &str,
    pass: &Pass,
    code: &CodeFacts,
) -> Result<Vec<Execution>> {
    let inspector = Inspector::of(agent)?;
    let symbols = &inspector.symbols;
    let driver = agent.device().driver();
    let in_driver = |address| symbols.at(address).is_some_and(|s| *s.module == *driver);
    let mut sites = HashMap::new();
    let mut counts: BTreeMap<Site, u32> = BTreeMap::new();
    let (mut found, mut turns) = (Vec::new(), HashMap::<_, u32>::new());
    for call in function_trace::calls(trace) {
        let fallible = sites.entry(call.address).or_insert_with(|| {
            let site = inspector.site_at(call.address)?;
            match inspector.find(&site, code).ok()?.fails {
                FailureStyle::Errno { .. } | FailureStyle::ErrPtr => Some((site, false)),
                FailureStyle::Null => Some((site, true)),
                _ => None,
            }
        });
        let Some((site, null)) = fallible.clone() else {
            continue;
        };
        let nth = counts.entry(site.clone()).or_default();
        *nth += 1;
        let during = pass.call_at(call.time_ns).map(|call| call.start_ns);
        let turn = turns
            .entry((during, call.address, call.caller))
            .or_default();
        *turn += 1;
        found.push(Execution {
            turn: *turn,
            verb: verb_at(pass, call.time_ns),
            site,
            caller: plain_name(call.caller).into(),
            layer: match (in_driver(call.address), in_driver(call.caller_address)) {
                (true, _) => Layer::Driver,
                (false, true) => Layer::CalledByDriver,
                (false, false) => Layer::Core,
            },
            null,
            nth: *nth,
        });
    }
    Ok(found)
}
