//! Finds the functions of the RDMA modules that workloads really execute, with the function tracer.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering},
};

use rdmalab_protocol::{
    Discovery, Error, Executed, Result, Site, Use,
    workload::{Event, Spec},
};
use rdmatrace_model::symbol::plain_name;
use serde::{Deserialize, Serialize};

use crate::{
    agent::Agent,
    function_trace,
    function_trace::FunctionTrace,
    group::Group,
    inject::{Code, Fails, Inspector},
    job::Job,
};

#[derive(Serialize, Deserialize)]
pub struct Discover {
    pub workloads: Vec<String>,
    pub code: Code,
}

/// Each function's hits and callers, by address.
type Profile = BTreeMap<u64, (u32, BTreeSet<String>)>;

impl Job for Discover {
    const NAME: &'static str = "accuracy.discover";
    type Event = Discovery;

    fn run(self, agent: &mut Agent, emit: &(dyn Fn(Discovery) + Sync)) -> Result<()> {
        let mut inspector = Inspector::take(agent)?;
        let trace = FunctionTrace::new(&agent.device().modules())?;
        let mut uses: BTreeMap<Site, Vec<Use>> = BTreeMap::new();
        for name in &self.workloads {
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
            let unsuited = |site, why: &str| Discovery::Unsuited {
                site,
                why: why.into(),
            };
            emit(
                match inspector.find(&site, &self.code).map(|found| found.fails) {
                    Ok(fails @ (Fails::Errno { .. } | Fails::ErrPtr | Fails::Null)) => {
                        let null = fails == Fails::Null;
                        Discovery::Site(Executed { site, null, uses })
                    }
                    Ok(Fails::Pointer) => {
                        unsuited(site, "no caller tests the pointer that it returns")
                    }
                    Ok(Fails::Unknown) => unsuited(site, Fails::Unknown.describe()),
                    Ok(Fails::False | Fails::Number | Fails::Never) => continue,
                    Err(refusal) => unsuited(site, &refusal.why),
                },
            );
        }
        agent.keep(inspector);
        Ok(())
    }
}

/// Gives nothing if the device lacks what the workload needs.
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
    let mut group = Group::spawn(agent, &spec)?;
    trace.start(&group.pids())?;
    let skipped = AtomicBool::new(false);
    group.run(&|event| {
        skipped.fetch_or(matches!(event, Event::Skipped { .. }), Ordering::Relaxed);
    });
    let text = trace.stop()?;
    group.finish();
    let mut profile = Profile::new();
    for call in function_trace::calls(&text) {
        let (hits, callers) = profile.entry(call.address).or_default();
        *hits += 1;
        callers.insert(plain_name(call.caller).to_owned());
    }
    match skipped.into_inner() {
        true => Ok(None),
        false if profile.is_empty() => Err(Error::CannotRun(format!(
            "the function tracer saw {name} execute nothing in the RDMA modules"
        ))),
        false => Ok(Some(profile)),
    }
}
