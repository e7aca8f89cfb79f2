//! What the tracer cannot see at this moment. It is kept up while the hooks are away being placed.

use std::path::PathBuf;

use rdmatrace_kmod::stack::DISPATCHER;
use rdmatrace_model::record::Missing;
use tokio::sync::watch;

use crate::{
    attach::{CALLS, CM, ORIGINS, RDMA_CM},
    export::spool::warn,
    host::modules::{self, Loaded},
};

pub(crate) struct Coverage {
    folders: Vec<PathBuf>,
    /// The modules that the probe map in use describes.
    mapped: Vec<Loaded>,
    /// What the hooks lacked when they were last asked.
    of_hooks: Vec<Missing>,
    pub missing: watch::Sender<Vec<Missing>>,
}

impl Coverage {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self {
            folders,
            mapped: Vec::new(),
            of_hooks: Vec::new(),
            missing: watch::Sender::default(),
        }
    }

    pub fn loaded_now(&self) -> Vec<Loaded> {
        modules::loaded_from(&self.folders)
    }

    /// Notes that a map of these modules is in use from now on.
    pub fn use_map_of(&mut self, modules: &[Loaded]) {
        self.mapped = modules.into();
    }

    /// Takes the modules that have gone out of those that the map describes.
    pub fn take_gone(&mut self, loaded: &[Loaded]) -> Vec<Loaded> {
        let gone = self
            .mapped
            .extract_if(.., |module| !loaded.contains(module));
        gone.collect()
    }

    /// Warns of what is newly missing, and shows all of it to the metrics. `of_hooks` is absent
    /// while the hooks are away.
    pub fn update(&mut self, loaded: &[Loaded], of_hooks: Option<&[Missing]>) {
        if let Some(missing) = of_hooks {
            self.of_hooks = missing.into();
        }
        let new = Vec::from_iter(loaded.iter().filter(|module| !self.mapped.contains(module)));
        let is_new = |name| new.iter().any(|module| module.name == name);
        let pending = [
            (ORIGINS, !new.is_empty()),
            (CALLS, is_new(DISPATCHER)),
            (RDMA_CM, is_new(CM)),
        ];
        let pending = pending.into_iter().filter(|(_, is_pending)| *is_pending);
        let mut missing = self.of_hooks.clone();
        missing.extend(pending.map(|(what, _)| Missing {
            what: what.into(),
            why: "the probes of newly loaded modules are not yet placed".into(),
        }));
        let before = self.missing.send_replace(missing.clone());
        for Missing { what, why } in missing.iter().filter(|new| !before.contains(new)) {
            match why.starts_with("no origins") {
                true => warn(format_args!("{why}")),
                false => warn(format_args!("tracing without {what}: {why}")),
            }
        }
    }
}
