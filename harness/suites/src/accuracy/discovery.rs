//! Takes a campaign's sites, and the callers that a stack hides, from what the driver executes.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use rdmalab_lab::Runner;
use rdmalab_protocol::{
    Discovery, Executed, InjectorModules, Observation, Result, Site, TailCall, Trial,
    job::{Discover, Equip, FindCallers, FindTailCalls, Injection, Run},
    workload::Event,
};

use crate::scenario::{Campaign, trials};

/// The sites to try, in the seed's order. `notes` gets the reason for each that is left out.
pub(crate) fn sites(
    runner: &mut Runner,
    injector: &mut InjectorModules,
    campaign: &Campaign,
    is_wanted: impl Fn(&Site) -> bool,
    seed: u64,
    notes: &mut Vec<Observation>,
) -> Result<Vec<Executed>> {
    let mut leave_out = |site: &Site, why: &str| {
        let (site, why) = (site.to_string(), why.into());
        notes.push(Observation::Unsuited { site, why });
    };
    let (workloads, code) = (campaign.workloads.clone(), injector.code.clone());
    let mut found = Vec::new();
    for discovery in runner.collect(Discover {
        workloads,
        code,
        driver_only: campaign.driver_only,
    })? {
        match discovery {
            Discovery::Unsuited { site, why } => leave_out(&site, &why),
            Discovery::Site(executed) => match campaign.except.get(&executed.site) {
                Some(why) => leave_out(&executed.site, why),
                None => found.extend(is_wanted(&executed.site).then_some(executed)),
            },
        }
    }
    found.sort_by_key(|executed| executed.site.seed(seed));
    let (mut sites, mut has_probed) = (Vec::new(), false);
    for executed in found {
        if campaign.sample == Some(sites.len() as u32) {
            break;
        }
        has_probed |= executed.is_doubtful;
        match doubt(runner, injector, &executed)? {
            Some(why) => leave_out(
                &executed.site,
                &format!("it may not return a status: {why}"),
            ),
            None => sites.push(executed),
        }
    }
    // An errno where none belongs may have done damage that nothing shows.
    if has_probed {
        runner.start_afresh();
    }
    Ok(sites)
}

/// Why the function cannot be taken to return a status. A doubtful one is failed once, with no
/// tracer, to see whether a call then fails with that errno.
fn doubt(
    runner: &mut Runner,
    injector: &mut InjectorModules,
    executed: &Executed,
) -> Result<Option<String>> {
    const NOT_PASSED_ON: &str = "the injected errno did not reach any verbs call";
    if !executed.is_doubtful {
        return Ok(None);
    } else if !runner.can_reboot() {
        return Ok(Some("finding out needs a target that can be reset".into()));
    }
    let Some(trial) = trials::probe(executed) else {
        return Ok(Some(NOT_PASSED_ON.into()));
    };
    let mut trying = injector.clone();
    trying.code.assume_status(&executed.site);
    let (faults, code) = (trial.faults.clone(), trying.code.clone());
    let injection = Some(Arc::new(Injection {
        injector: trying,
        faults,
    }));
    runner.equip(Equip {
        injection,
        ..Equip::default()
    });
    let mut passed = false;
    let loss = runner.trial(Run::new(trial, 0), |seen| {
        passed |= matches!(seen, Observation::Workload(Event::Call(call))
            if call.errno == Some(trials::RARE_ERRNO));
        Ok(())
    })?;
    runner.equip(Equip::default());
    Ok(match loss {
        Some(loss) => Some(format!(
            "after an errno was injected there, {}",
            loss.breakdown
        )),
        None if passed => {
            injector.code = code;
            None
        }
        None => Some(NOT_PASSED_ON.into()),
    })
}

/// Runs each workload that will be under faults once without them, and gives its tail calls.
pub(crate) fn tail_calls(runner: &mut Runner, trials: &[Trial]) -> Result<BTreeSet<TailCall>> {
    let (mut workloads, mut found) = (trials::rehearsals(trials), BTreeSet::new());
    while !workloads.is_empty() {
        let mut done = 0;
        let job = FindTailCalls(workloads.clone());
        runner.attempt(job, |calls| {
            found.extend(calls);
            done += 1;
            Ok(())
        })?;
        // A workload that loses its target with no fault will do so in its trial too.
        workloads.drain(..workloads.len().min(done + 1));
    }
    Ok(found)
}

/// Runs each workload whose natural failure has a known origin once, and adds that origin's real
/// callers to the expectation. An injected fault's come from the injector's stack.
pub(crate) fn add_callers(runner: &mut Runner, trials: &mut [Trial]) -> Result<()> {
    let has_origin = |trial: &&mut Trial| {
        let (workload, mut expects) = (&trial.workload, trial.expects.iter());
        let is_rehearsable = !workload.is_program() && !workload.is_paired();
        trial.faults.is_empty() && is_rehearsable && expects.any(|it| !it.origins.is_empty())
    };
    let mut left = VecDeque::from_iter(trials.iter_mut().filter(has_origin));
    while !left.is_empty() {
        let wanted = left.iter().map(|trial| {
            // An origin in the kernel proper is not traced, so the scenario lists its first caller.
            let sets = trial
                .expects
                .iter()
                .map(|it| [&it.origins[..], &it.callers].concat());
            (trials::one_pass(trial.workload.clone()), sets.collect())
        });
        let loss = runner.attempt(FindCallers(wanted.collect()), |found| {
            let expects = left.pop_front().into_iter().flat_map(|it| &mut it.expects);
            (expects.zip(found)).for_each(|(expect, callers)| expect.callers.extend(callers));
            Ok(())
        })?;
        // A workload that loses its target will do so in its trial too.
        left.drain(..left.len().min(usize::from(loss.is_some())));
    }
    Ok(())
}
