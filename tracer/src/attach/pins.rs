//! Holds the trampoline hooks, each of which keeps its function's module from unloading.
//!
//! That does no harm while a driver is loaded, since the driver goes first. So they are detached as
//! the last driver starts to unload, and attached again when one comes. A thread of its own does
//! that, because placing probes can keep the others busy for longer than an unload takes.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
};

use rdmalab_bpf::{Link, Object, Trampoline, btf::Function, unloading::UnloadDelay};
use rdmatrace_kmod::stack::{DISPATCHER, is_core_module};
use tokio::sync::Notify;

use crate::{
    error::{Error, Result},
    host::{
        modules::{self, Loaded},
        preflight,
        uevents::Uevents,
    },
};

/// A program on a function's trampoline.
pub(super) struct Hook {
    object: Arc<Object>,
    program: &'static str,
    at: Trampoline,
    function: Function,
    /// The program was relocated for this instance of the function's module, and suits no other.
    module: Option<Loaded>,
}

impl Hook {
    pub fn new(
        object: &Arc<Object>,
        program: &'static str,
        at: Trampoline,
        function: Function,
    ) -> Self {
        Self {
            object: object.clone(),
            program,
            at,
            module: function.module.as_deref().and_then(modules::find),
            function,
        }
    }

    fn attach(&self) -> Result<Link> {
        Ok(self.object.attach(self.program, self.at, &self.function)?)
    }
}

/// Makes tools wait that would unload a module of these hooks.
fn delay_unloading<'a>(hooks: impl Iterator<Item = &'a Hook>) -> Vec<UnloadDelay> {
    let names: BTreeSet<_> = hooks.filter_map(|hook| hook.module.as_ref()).collect();
    let delay = |module: &Loaded| UnloadDelay::begin(&module.name).ok();
    names.into_iter().filter_map(delay).collect()
}

/// Whether hooks on the system calls could be detached in time for an unload.
pub(super) fn can_let_go() -> bool {
    modules::find(DISPATCHER).is_none() || UnloadDelay::begin(DISPATCHER).is_ok()
}

#[derive(Default)]
struct State {
    hooks: Vec<Hook>,
    /// Those of the first hooks, in order.
    links: Vec<Link>,
    /// The modules outside the core that were loaded when a device was last seen.
    drivers: Vec<Loaded>,
    /// Why the hooks could not be attached again.
    refusal: Option<String>,
}

impl State {
    fn has_driver(&mut self) -> bool {
        let mut users = modules::loaded();
        users.retain(|module| !is_core_module(&module.name));
        if preflight::has_verbs_device() {
            self.drivers = users;
            return true;
        }
        // A driver that does not need `ib_uverbs` is known only by the device that it had.
        let remain = !self.drivers.is_empty() && self.drivers.iter().all(|it| users.contains(it));
        let holders = modules::holders(DISPATCHER);
        remain || users.iter().any(|module| holders.contains(&module.name))
    }

    /// Attaches or detaches the hooks, as the drivers that are now loaded require.
    fn follow_drivers(&mut self) {
        let is_current = |hook: &Hook| {
            (hook.module.iter()).all(|module| modules::find(&module.name).as_ref() == Some(module))
        };
        let must_attach = self.has_driver()
            && self.links.len() < self.hooks.len()
            && self.hooks.iter().all(is_current);
        if must_attach {
            let delays = delay_unloading(self.hooks.iter());
            let attached = self.hooks[self.links.len()..].iter().map(Hook::attach);
            self.refusal = match attached.collect::<Result<Vec<_>>>() {
                Ok(links) => {
                    self.links.extend(links);
                    None
                }
                Err(error) => Some(error.first_line()),
            };
            self.detach_unless_needed(delays);
        } else if !self.links.is_empty() && !self.has_driver() {
            self.detach_unless_needed(delay_unloading(self.hooks.iter()));
        }
    }

    /// The driver may have gone while hooks were being attached, which `delays` covers too.
    fn detach_unless_needed(&mut self, delays: Vec<UnloadDelay>) {
        if !self.has_driver() {
            self.links.clear();
            delays.into_iter().for_each(UnloadDelay::end_when_unpinned);
        }
    }
}

/// The trampoline hooks of one tracer.
#[derive(Clone, Default)]
pub(super) struct Pins(Arc<Mutex<State>>);

impl Pins {
    /// Starts the thread, which also wakes `changed` whenever a module or a device comes or goes.
    pub fn start(changed: Arc<Notify>) -> Result<Self> {
        let cannot_watch =
            |error| Error::CannotRun(format!("cannot watch for drivers that unload: {error}"));
        let (pins, uevents) = (Self::default(), Uevents::open().map_err(cannot_watch)?);
        let shared = pins.clone();
        let watch = move || {
            while uevents.await_rdma_change().is_ok() {
                shared.follow_drivers();
                changed.notify_one();
            }
        };
        let thread = thread::Builder::new().name("unloading".into()).spawn(watch);
        thread.map(|_| pins).map_err(cannot_watch)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a driver is loaded, without which no verb can be called.
    pub fn has_driver(&self) -> bool {
        self.state().has_driver()
    }

    /// Attaches or detaches the hooks, as the drivers that are now loaded require.
    pub fn follow_drivers(&self) {
        self.state().follow_drivers();
    }

    /// Attaches all of these hooks, or none of them.
    pub fn add(&self, hooks: Vec<Hook>) -> Result<()> {
        let mut state = self.state();
        let delays = delay_unloading(state.hooks.iter().chain(&hooks));
        let links = hooks.iter().map(Hook::attach).collect::<Result<Vec<_>>>();
        let added = links.map(|links| {
            let attached = state.links.len();
            state.hooks.splice(attached..attached, hooks);
            state.links.extend(links);
        });
        state.detach_unless_needed(delays);
        added
    }

    /// Why the system calls are not hooked, though a driver is loaded.
    pub fn refusal(&self) -> Option<String> {
        self.state().refusal.clone()
    }

    /// Detaches every hook for good.
    pub fn clear(&self) {
        let mut state = self.state();
        let _delays = delay_unloading(state.hooks.iter());
        state.links.clear();
        state.hooks.clear();
        state.refusal = None;
    }
}
