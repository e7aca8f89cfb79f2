//! The workload's side of a sweep. One process loads the libraries, and forks for each case.

use std::{cell::RefCell, io, rc::Rc, time::Duration};

use nix::time::ClockId;
use rdmalab_protocol::{
    Context as _, Result,
    sweep::{Call, Pass, Stop},
    workload::Port,
};
use rdmalab_verbs as verbs;
use rdmalab_verbs::Context;
use rdmatrace_model::errno::Errno;

use super::{
    message::{Order, Reply, reply},
    routines,
};
use crate::workload::session::{self, Session};

/// Several packets and several pages.
const MESSAGE_BYTES: usize = 16 << 10;

pub(crate) fn serve(port: &Port) -> Result<()> {
    // Loading the providers takes longer than a case does. A failure shows again in the case.
    drop(Context::open(&port.device));
    // An order that a killed child left unread is passed over.
    while let Some(order) = next_order() {
        if let Order::Fork(port) = order {
            let signal = verbs::host::in_child(|| obey(&port)).or_cannot_run("start a workload")?;
            reply(&Reply::Ended(signal));
        }
    }
    Ok(())
}

fn next_order() -> Option<Order> {
    serde_json::from_str(&io::stdin().lines().next()?.ok()?).ok()
}

fn obey(port: &Port) {
    let calls = record_calls();
    let mut session = None;
    reply(&Reply::Forked(std::process::id()));
    while let Some(order @ (Order::Run(..) | Order::Stop)) = next_order() {
        let Order::Run(workload, manner) = order else {
            continue;
        };
        verbs::retry_next_failure(manner.retries);
        // Without seccomp no request is listed, and the sweep says that it sent no bad argument.
        if manner.intercepts && verbs::tamper::intercept().is_ok() {
            verbs::tamper::begin(manner.aim);
        }
        let opened = session
            .take()
            .map_or_else(|| Session::open(port, MESSAGE_BYTES), Ok);
        let outcome = opened
            .and_then(|opened| routines::run(&workload, session.insert(opened), manner.traffic));
        let pass = Pass {
            calls: calls.take(),
            stop: outcome.err().map(|stop| (kind(&stop), stop.to_string())),
            altered: Vec::new(),
        };
        reply(&Reply::Ran(pass, verbs::tamper::end().into()));
    }
    reply(&Reply::Pinned(pinned_kib().unwrap_or_default()));
    // The kernel closes the device, as it does for most programs.
    std::mem::forget(session);
}

fn record_calls() -> Rc<RefCell<Vec<Call>>> {
    let cpu_ns = || {
        let now = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
        now.map_or(0, |now| Duration::from(now).as_nanos() as u64)
    };
    let calls = Rc::<RefCell<Vec<Call>>>::default();
    let (sink, mut cpu_before) = (calls.clone(), cpu_ns());
    verbs::observe(move |call| {
        let cost = (call.end_ns - call.start_ns).min(cpu_ns() - cpu_before);
        sink.borrow_mut().push(Call {
            verb: call.verb.into(),
            failed: call.failure.is_some(),
            errno: match call.failure {
                Some(verbs::Error::Verb { errno, .. }) => Some(Errno(errno)),
                _ => None,
            },
            start_ns: call.start_ns,
            end_ns: call.end_ns,
            cost,
        });
        cpu_before = cpu_ns();
    });
    calls
}

fn kind(stop: &session::Stop) -> Stop {
    use verbs::Error::*;
    match stop {
        session::Stop::Verbs(Completion { .. } | Event { .. }) | session::Stop::Reported(_) => {
            Stop::Completion
        }
        session::Stop::Verbs(Timeout(_)) => Stop::Timeout,
        session::Stop::Verbs(Unsupported(_)) => Stop::Unsupported,
        session::Stop::Verbs(_) => Stop::Error,
        session::Stop::Corruption(_) => Stop::Corruption,
    }
}

fn pinned_kib() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmPin:"))?;
    // A count that went below zero is printed as unsigned.
    let kib: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kib as i64)
}
