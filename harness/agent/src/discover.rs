//! Finds what workloads really execute in the RDMA modules, with the function tracer.
//!
//! The trace has no faults, so a tail call that only an error path makes is not known.

use std::collections::{BTreeMap, BTreeSet};

use rdmalab_protocol::{
    Discovery, Executed, FailureStyle, Refusal, Result, Site, TailCall, Use, cannot_run,
    job::{Discover, FindCallers, FindTailCalls},
    workload::{Event, Spec},
};
use rdmatrace_model::symbol::plain_name;

use crate::{
    agent::{Agent, Emit},
    faults::Inspector,
    function_trace::{self, FunctionTrace},
    worker::{
        Workers,
        message::{Order, PassOptions, Reply},
    },
};

/// Each function's hits and callers, by address.
type Profile = BTreeMap<u64, (u32, BTreeSet<String>)>;

pub(crate) fn discover(job: Discover, agent: &mut Agent, emit: Emit<Discovery>) -> Result<()> {
    let inspector = Inspector::of(agent)?;
    let mut modules = agent.device.modules();
    modules.retain(|module| !job.driver_only || module == agent.device.driver());
    let trace = FunctionTrace::new(&modules)?;
    let mut uses: BTreeMap<Site, Vec<Use>> = BTreeMap::new();
    for name in &job.workloads {
        // The difference between two passes and one leaves out the setting up.
        let Some(once) = profile(&trace, agent, name, 1)? else {
            continue;
        };
        let twice = profile(&trace, agent, name, 2)?.unwrap_or_default();
        for (address, (hits, callers)) in twice {
            let Some(site) = inspector.site_at(address) else {
                continue;
            };
            uses.entry(site).or_default().push(Use {
                workload: name.clone(),
                hits_per_pass: hits.saturating_sub(once.get(&address).map_or(0, |seen| seen.0)),
                callers,
            });
        }
    }
    drop(trace);
    for (site, uses) in uses {
        let fails = inspector.find(&site, &job.code).map(|found| found.fails);
        match fails {
            Ok(fails) => executed(site, fails, uses)
                .map(Discovery::Site)
                .into_iter()
                .for_each(emit),
            Err(Refusal { why, .. }) => emit(Discovery::Unsuited { site, why }),
        }
    }
    Ok(())
}

/// Only its type rules a function out. What the machine code leaves open, a trial decides.
fn executed(site: Site, fails: FailureStyle, uses: Vec<Use>) -> Option<Executed> {
    let is_doubtful = match fails {
        FailureStyle::Errno { .. } | FailureStyle::ErrPtr | FailureStyle::Null => false,
        FailureStyle::Pointer | FailureStyle::Unknown => true,
        FailureStyle::False | FailureStyle::Number | FailureStyle::Never => return None,
    };
    let null = fails == FailureStyle::Null;
    Some(Executed {
        site,
        null,
        is_doubtful,
        uses,
    })
}

pub(crate) fn find_tail_calls(
    job: FindTailCalls,
    agent: &mut Agent,
    emit: Emit<BTreeSet<TailCall>>,
) -> Result<()> {
    let trace = FunctionTrace::with_system_calls(&agent.device.modules())?;
    for spec in &job.0 {
        let text = follow(&trace, agent, spec)?.unwrap_or_default();
        emit(function_trace::tail_calls(&text));
    }
    Ok(())
}

pub(crate) fn find_callers(
    job: FindCallers,
    agent: &mut Agent,
    emit: Emit<Vec<BTreeSet<String>>>,
) -> Result<()> {
    // Without a function tracer, the only callers are those that the scenario lists.
    let trace = FunctionTrace::with_system_calls(&agent.device.modules()).ok();
    for (spec, sets) in &job.0 {
        let text = trace.as_ref().map(|trace| follow(trace, agent, spec));
        let text = text.transpose()?.flatten().unwrap_or_default();
        emit((sets.iter().map(|set| function_trace::callers(&text, set))).collect());
    }
    Ok(())
}

/// The workload's function trace, unless the device lacks what the workload needs.
fn follow(trace: &FunctionTrace, agent: &Agent, spec: &Spec) -> Result<Option<String>> {
    // A workload that cannot run here is skipped in its trial too.
    let Ok(mut workers) = Workers::for_workload(agent, spec) else {
        return Ok(None);
    };
    let mut is_skipped = false;
    trace.start(&workers.pids())?;
    workers.run(agent, spec, PassOptions::default());
    workers.wait(|reply| is_skipped |= matches!(reply, Reply::Event(Event::Skipped { .. })));
    let text = trace.stop()?;
    workers.order(&Order::Exit);
    workers.wait(drop);
    Ok((!is_skipped).then_some(text))
}

fn profile(
    trace: &FunctionTrace,
    agent: &Agent,
    name: &str,
    iterations: u32,
) -> Result<Option<Profile>> {
    let spec = Spec {
        iterations,
        ..Spec::new(name)
    };
    let Some(text) = follow(trace, agent, &spec)? else {
        return Ok(None);
    };
    let mut profile = Profile::new();
    for call in function_trace::calls(&text) {
        let (hits, callers) = profile.entry(call.address).or_default();
        *hits += 1;
        callers.insert(plain_name(call.caller).to_owned());
    }
    match profile.is_empty() {
        true => cannot_run!("the function tracer saw {name} execute nothing in the RDMA modules"),
        false => Ok(Some(profile)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_the_machine_code_says_nothing_of_is_still_a_site() {
        let is_doubtful =
            |fails| Some(executed("f".parse().unwrap(), fails, Vec::new())?.is_doubtful);
        let all = [
            FailureStyle::ErrPtr,
            FailureStyle::Pointer,
            FailureStyle::Unknown,
            FailureStyle::Never,
        ];
        assert_eq!(
            all.map(is_doubtful),
            [Some(false), Some(true), Some(true), None]
        );
    }
}
