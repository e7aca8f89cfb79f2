//! Traces until stopped.

use std::{net::TcpListener, sync::Arc, time::Duration};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rdmalab_bpf::trace::{Maps, Ring};
use tokio::{
    io::unix::AsyncFd,
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
    time::{Instant, sleep_until},
};

use crate::{
    attach::Hooks,
    error::{Error, Result},
    event::counters::Poller,
    export::{
        metrics::{self, Metrics},
        sink::Sink,
        spool::warn,
    },
    host::{self, preflight},
    incident::probe_map::ProbeMap,
    options::Trace,
    record::Stats,
    report::Reporter,
};

/// How often held incidents are looked at, while there are any.
const TICK: Duration = Duration::from_millis(10);
/// How often modules, losses and the ledger are looked at.
const ROUND: Duration = Duration::from_millis(500);
/// Records taken before anything else gets its turn.
const BATCH: usize = 256;
/// More than the ring holds of calls.
const RING_RECORDS: usize = 1 << 15;

type Refreshed = (Hooks, Result<ProbeMap>);

pub(crate) fn trace(options: Trace) -> Result<()> {
    let filters = options.filters.for_kernel()?;
    let kprobes = preflight::tracing()?;
    let listener = options.metrics.map(|address| {
        TcpListener::bind(address).map_err(|error| {
            Error::CannotRun(format!("cannot serve metrics on {address}: {error}"))
        })
    });
    let listener = listener.transpose()?;
    // Hooking every function takes a descriptor each, and before Linux 5.11 maps are locked memory.
    for resource in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_MEMLOCK] {
        if let Ok((_, most)) = getrlimit(resource) {
            let _ = setrlimit(resource, most, most);
        }
    }
    let _ = setrlimit(
        Resource::RLIMIT_MEMLOCK,
        libc::RLIM_INFINITY,
        libc::RLIM_INFINITY,
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        // Before any probe exists, so that an early signal still removes them.
        let [interrupt, terminate, hang_up] = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let (mut interrupt, mut terminate, mut hang_up) = (interrupt?, terminate?, hang_up?);
        let stopped = async {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hang_up.recv() => {} }
        };
        let maps = Arc::new(Maps::create(&filters)?);
        let shared = Arc::new(Metrics { counters: maps.counters()?, tally: Default::default() });
        let sink = Sink::new(shared.clone(), options.format(), options.host.as_deref())?;
        let reporter = Reporter::new(&maps, sink, options.filters)?;
        let poller = Poller::start()?;
        #[allow(deprecated, reason = "the ring owns its descriptor and never swaps it, which is all that the unsafe successor asks")]
        let ring = AsyncFd::new(maps.ring()?)?;
        let mut hooks = Hooks::new(options.hooking, options.modules, maps, kprobes);
        hooks.begin()?;
        let announce = |hooks: &Hooks, reporter: &mut Reporter| {
            listener.map(|listener| metrics::serve_with(listener, shared, hooks.missing.subscribe())).transpose()?;
            if let Some(warning) = preflight::missing_device() {
                warn(warning);
            }
            reporter.write_ready(&hooks.missing.borrow())
        };
        follow(hooks, ring, poller, reporter, stopped, announce).await
    })
}

/// Planning takes seconds, so the hooks go to another thread for it while records keep flowing.
fn refresh(mut hooks: Hooks) -> JoinHandle<Refreshed> {
    tokio::task::spawn_blocking(|| {
        let map = hooks.refresh();
        (hooks, map)
    })
}

/// Takes the hooks back from a refresh. `announce` is there until the first has ended.
fn adopt(
    (hooks, map): Refreshed,
    ring: &mut Ring,
    reporter: &mut Reporter,
    announce: &mut Option<impl FnOnce(&Hooks, &mut Reporter) -> Result<()>>,
) -> Result<Hooks> {
    // These calls passed only some of the new probes, which would point at the wrong function.
    ring.drain(RING_RECORDS, |raw| reporter.take(raw));
    match map {
        Ok(map) => reporter.use_probe_map(map),
        Err(error) if hooks.is_blind || announce.is_some() => return Err(error),
        Err(error) => warn(format_args!("cannot follow a change of modules: {error}")),
    }
    rdmalab_bpf::release_free_memory();
    announce
        .take()
        .map_or(Ok(()), |announce| announce(&hooks, reporter))?;
    Ok(hooks)
}

async fn follow(
    hooks: Hooks,
    mut ring: AsyncFd<Ring>,
    poller: Poller,
    mut reporter: Reporter,
    stopped: impl Future<Output = ()>,
    announce: impl FnOnce(&Hooks, &mut Reporter) -> Result<()>,
) -> Result<()> {
    tokio::pin!(stopped);
    let (mut hooks, mut refreshing, mut announce) = (None, Some(refresh(hooks)), Some(announce));
    let (mut next_tick, mut next_round) = (Instant::now(), Instant::now() + ROUND);
    loop {
        let wake = if reporter.is_idle() {
            next_round
        } else {
            next_tick.min(next_round)
        };
        tokio::select! {
            biased;
            () = &mut stopped => break,
            refreshed = finished(&mut refreshing) => {
                hooks = Some(adopt(refreshed?, ring.get_mut(), &mut reporter, &mut announce)?);
            }
            () = sleep_until(wake) => {}
            ready = ring.readable_mut() => {
                let mut ready = ready?;
                if ready.get_inner_mut().drain(BATCH, |raw| reporter.take(raw)) {
                    ready.clear_ready();
                }
                // Signals and timers are noticed only when the runtime gets a turn.
                tokio::task::yield_now().await;
            }
        }
        let now = Instant::now();
        if now >= next_round {
            next_round = now + ROUND;
            poller.take().for_each(|event| reporter.event(event));
            reporter.report_losses(false);
            if ring.get_mut().drain(BATCH, |raw| reporter.take(raw)) {
                reporter.reconcile();
            }
            hooks.iter_mut().for_each(Hooks::name_devices);
            hooks.iter().for_each(Hooks::check_counts);
            let loaded = hooks.as_ref().map(Hooks::loaded_now).unwrap_or_default();
            if let Some(stale) = hooks.take_if(|hooks| hooks.loaded != loaded) {
                let gone = stale
                    .loaded
                    .iter()
                    .filter(|module| !loaded.contains(module));
                gone.for_each(|module| reporter.forget_module(&module.name));
                refreshing = Some(refresh(stale));
            }
        }
        if now >= next_tick || reporter.is_idle() {
            next_tick = now + TICK;
            reporter.flush(host::now_ns())?;
        }
    }
    let mut hooks = match hooks {
        Some(hooks) => hooks,
        None => adopt(
            finished(&mut refreshing).await?,
            ring.get_mut(),
            &mut reporter,
            &mut announce,
        )?,
    };
    hooks.silence();
    hooks.check_counts();
    while !ring.get_mut().drain(BATCH, |raw| reporter.take(raw)) {}
    poller
        .finish()
        .into_iter()
        .for_each(|event| reporter.event(event));
    reporter.flush(u64::MAX)?;
    reporter.report_losses(true);
    reporter.finish(Stats {
        probes: hooks.usage(),
        ..reporter.stats()
    })
}

async fn finished(task: &mut Option<JoinHandle<Refreshed>>) -> Result<Refreshed> {
    let Some(running) = task else {
        return std::future::pending().await;
    };
    let refreshed = running.await;
    *task = None;
    refreshed.map_err(|error| Error::CannotRun(format!("planning failed: {error}")))
}
