//! Keeps the hooks in step with the modules that are loaded.

mod entries;
mod events;
mod lines;
mod nodes;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use entries::{CM, Entries, EventKey, Wanted};
use events::Events;
use nodes::Nodes;
use rdmalab_bpf::{
    Trampoline,
    btf::{Returns, Types},
    kprobes::{Event, Kprobes},
    trace::{Maps, Programs},
};
use tokio::sync::watch;

use crate::{
    error::{Error, Result},
    export::spool::warn,
    host::{
        built_in,
        modules::{self, Loaded},
    },
    incident::probe_map::{Placement, ProbeMap},
    options::{Export, Hooking, Probes, ReturnHook},
    plan::{
        ENTRIES, Plan, ProbeKind,
        stack::{DISPATCHER, Stack},
    },
    record::{Missing, ProbeUsage},
};

pub(crate) struct Hooks {
    options: Hooking,
    folders: Vec<PathBuf>,
    maps: Arc<Maps>,
    kprobes: Kprobes,
    /// The kernel's types, from [`Hooks::begin`] until the first refresh.
    kernel: Option<Types>,
    /// Present once `ib_uverbs` has been seen.
    entries: Option<Entries>,
    event_hooks: Option<Events>,
    nodes: Nodes,
    /// The modules with entry functions that are part of the kernel proper, once that is known.
    built_in: Option<Vec<&'static str>>,
    events: BTreeMap<EventKey, (Vec<String>, Event)>,
    /// The functions that already have an fexit return hook.
    hooked: Vec<String>,
    /// The hits that each probe already had when this tracer took it over.
    hits_before: BTreeMap<(String, String), u64>,
    pub loaded: Vec<Loaded>,
    /// Processes can make verbs calls, and the last refresh left them unhooked.
    pub is_blind: bool,
    /// What cannot be seen, as of the last refresh.
    pub missing: watch::Sender<Vec<Missing>>,
}

impl Hooks {
    pub fn new(options: Hooking, folders: Vec<PathBuf>, maps: Arc<Maps>, kprobes: Kprobes) -> Self {
        Self {
            options,
            folders,
            maps,
            kprobes,
            kernel: None,
            entries: None,
            event_hooks: None,
            nodes: Nodes::default(),
            built_in: None,
            events: BTreeMap::new(),
            hooked: Vec::new(),
            hits_before: BTreeMap::new(),
            loaded: Vec::new(),
            is_blind: false,
            missing: watch::Sender::default(),
        }
    }

    pub fn loaded_now(&self) -> Vec<Loaded> {
        modules::loaded_from(&self.folders)
    }

    fn is_built_in(&self, name: &str) -> bool {
        self.built_in.iter().flatten().any(|module| *module == name)
    }

    fn has(&self, name: &str) -> bool {
        self.is_built_in(name) || self.loaded.iter().any(|module| module.name == name)
    }

    /// Hooks the entry functions that are new. Returns the kernel's types if it had to read them.
    fn hook_entries(&mut self) -> Result<Option<Types>> {
        let mut kernel = self.kernel.take();
        // Nothing that needs `ib_core` can be built in if that is a module.
        if self.built_in.is_none() && !self.has("ib_core") {
            self.built_in = Some(entries::built_in(kernel.insert(Types::kernel()?)));
        }
        let has_cm = self.has(CM);
        let needs_cm = |entries: &Entries| has_cm && !entries.tried_cm && entries.has_types();
        self.is_blind =
            self.has(DISPATCHER) && self.entries.as_ref().is_none_or(Entries::uses_kprobes);
        let needs_types =
            self.options.hooks_returns() || self.entries.as_ref().is_none_or(needs_cm);
        if !self.has(DISPATCHER) || !needs_types {
            return Ok(kernel);
        }
        let kernel = kernel.map_or_else(Types::kernel, Ok)?;
        let entries = match &mut self.entries {
            Some(entries) => entries,
            absent => absent.insert(Entries::hook(&self.maps, &kernel, &self.options)?),
        };
        self.is_blind = entries.uses_kprobes();
        if needs_cm(entries) {
            entries.hook_cm(&self.maps, &kernel);
        }
        Ok(Some(kernel))
    }

    /// Follows devices that come, go or are renamed, where the programs cannot read their names.
    pub fn name_devices(&mut self) {
        if self
            .entries
            .as_ref()
            .is_some_and(|entries| !entries.has_types())
        {
            self.nodes.update(&self.maps);
        }
    }

    /// Announces it once the kernel has skipped a run of a program on an entry function.
    pub fn check_counts(&self) {
        let mut missing = self.missing.borrow().clone();
        if missing.iter().all(|it| it.what != entries::EXACT_COUNTS)
            && let Some(skipped) = self.entries.as_ref().and_then(Entries::skipped_runs)
        {
            missing.push(skipped);
            self.publish(missing);
        }
    }

    /// Hooks the system calls and the events, which is quick, and leaves origins to a refresh.
    pub fn begin(&mut self) -> Result<()> {
        self.loaded = self.loaded_now();
        let mut kernel = self.hook_entries()?;
        self.name_devices();
        if let Some(entries) = self.entries.as_ref().filter(|_| self.has(DISPATCHER)) {
            let mut wanted = Wanted::new();
            if entries.uses_kprobes() {
                wanted = entries.kprobes(self.has(CM), None::<fn(&str) -> _>);
            }
            // The refresh tries again, and says what is missing.
            let _ = self.hook_events(&mut kernel, &mut wanted);
            self.arm(wanted)?;
        }
        self.kernel = kernel;
        Ok(())
    }

    /// Hooks what is new, and unhooks what is gone.
    pub fn refresh(&mut self) -> Result<ProbeMap> {
        self.loaded = self.loaded_now();
        let mut kernel = self.hook_entries()?;
        self.name_devices();
        let Some(entries) = self.entries.as_ref().filter(|_| self.has(DISPATCHER)) else {
            self.events.clear();
            self.kprobes.edit()?.sweep(|_| self.options.keep_probes);
            self.publish(self.unseen_cm().into_iter().collect());
            return Ok(ProbeMap::default());
        };
        if entries.set == Programs::OldKprobes && self.options.hooks_returns() {
            let why = "return hooks need Linux 5.17: leave out --hook and --probes";
            return Err(Error::CannotRun(why.into()));
        }
        let stack =
            modules::read_stack_or_infer(&self.loaded, &self.folders, entries.layout.clone());
        let mut missing = [entries.missing.clone(), self.unseen_origins(&stack)].concat();
        missing.extend(entries.skipped_runs());
        let plan = match self.options.probes {
            Probes::Errors => Plan::of_error_branches(&stack),
            _ => Plan::of(&stack),
        };
        let placement = Placement(
            stack
                .modules
                .iter()
                .map(modules::section_addresses)
                .collect(),
        );
        let mut map = ProbeMap::of(&stack, &plan, &placement);
        if !stack.unread.is_empty() {
            // The device may belong to a driver that was not read.
            map.sole_operations.clear();
        }
        let owner = |name: &str| {
            let id = stack.functions().find(|&id| **stack.name(id) == *name)?;
            modules::find(&stack.modules[id.module].name)
        };
        let mut wanted = Wanted::new();
        if entries.uses_kprobes() {
            wanted = entries.kprobes(self.has(CM), Some(owner));
        }
        let mut relied_on = Vec::new();
        let instances: Vec<_> = stack
            .modules
            .iter()
            .map(|module| modules::find(&module.name))
            .collect();
        if matches!(self.options.probes, Probes::Branches | Probes::Errors) {
            lines::add(&mut map, &stack, &plan, &placement, &self.folders);
            for (id, probe) in plan.probes() {
                let key = (instances[id.module].clone(), program_for(probe.kind));
                let place = stack.modules[id.module].probe_place(probe.address);
                wanted.entry(key).or_default().extend(place.clone());
                if probe.kind != ProbeKind::Branch {
                    relied_on.extend(
                        placement
                            .address(id.module, probe.address)
                            .map(|at| (place, at)),
                    );
                }
            }
        }
        if let Some(kernel) = kernel.as_ref().filter(|_| self.options.hooks_returns()) {
            self.hook_returns(kernel, &stack, &plan, &mut wanted)?;
        }
        let hooked = self.hook_events(&mut kernel, &mut wanted);
        missing
            .extend(hooked.unwrap_or_else(|error| vec![events::unavailable(&error.to_string())]));
        self.place(wanted)?;
        let refused = self.events.values().flat_map(|(_, event)| &event.refused);
        let refused: Vec<_> = refused.collect();
        let is_refused = |name: &str| {
            refused
                .iter()
                .any(|place| place.rsplit(':').next() == Some(name))
        };
        missing.extend(events::unhooked(is_refused));
        if self.is_blind {
            missing.extend(entries::judge_refusals(is_refused)?);
            self.is_blind = false;
        }
        if let Some(name) = self.options.hook.iter().find(|name| is_refused(name)) {
            return Err(Error::BadInput(format!(
                "cannot hook {name}: this kernel has no such traceable function"
            )));
        }
        for (_, address) in relied_on
            .iter()
            .filter(|(place, _)| place.as_ref().is_none_or(|place| refused.contains(&place)))
        {
            map.distrust(*address);
        }
        self.publish(missing);
        Ok(map)
    }

    fn hook_events(
        &mut self,
        kernel: &mut Option<Types>,
        wanted: &mut Wanted,
    ) -> Result<Vec<Missing>> {
        let mut events = self
            .event_hooks
            .take()
            .map_or_else(|| Events::new(&self.maps), Ok)?;
        let missing = events.refresh(kernel, |name| self.has(name), wanted);
        self.event_hooks = Some(events);
        missing
    }

    /// rdma_cm's calls are hooked only beside those of `ib_uverbs`, without which it is of no use.
    fn unseen_cm(&self) -> Option<Missing> {
        let (what, why) = (
            entries::RDMA_CM.into(),
            format!("{DISPATCHER} is not loaded"),
        );
        self.has(CM).then_some(Missing { what, why })
    }

    fn unseen_origins(&self, stack: &Stack) -> Vec<Missing> {
        let unread = stack.unread.iter().map(|(name, why)| {
            format!("no origins inside {name} ({why}): give the folder of its file with --modules")
        });
        let has_driver = (0..stack.modules.len()).any(|module| !stack.is_core(module));
        let built_in = match built_in::has_core() {
            true => built_in::drivers(&modules::folders(&self.folders)),
            false => Vec::new(),
        };
        let built_in = (built_in.into_iter())
            .map(|name| format!("no origins inside {name}: it is built into the kernel"));
        let core = (has_driver && stack.layout.operations.is_empty()).then_some(
            "no origins inside drivers: ib_core has no BTF, and their code does not show their operations",
        );
        let origins = |why| Missing {
            what: "origins".into(),
            why,
        };
        unread
            .chain(built_in)
            .chain(core.map(String::from))
            .map(origins)
            .collect()
    }

    /// Warns of what is newly missing, and shows all of it to the metrics.
    fn publish(&self, missing: Vec<Missing>) {
        let before = self.missing.send_replace(missing.clone());
        for Missing { what, why } in missing.iter().filter(|new| !before.contains(new)) {
            match &**what {
                "origins" => warn(format_args!("{why}")),
                _ => warn(format_args!("tracing without {what}: {why}")),
            }
        }
    }

    /// The hooks that `--hook` names, and those of the modes that exist to be compared with.
    fn hook_returns(
        &mut self,
        kernel: &Types,
        stack: &Stack,
        plan: &Plan,
        wanted: &mut Wanted,
    ) -> Result<()> {
        let Some(entries) = &mut self.entries else {
            return Ok(());
        };
        let chosen: Vec<_> = match self.options.probes {
            Probes::All => stack.functions().collect(),
            Probes::Fallible => plan.fallible().collect(),
            Probes::Branches | Probes::Errors | Probes::None => Vec::new(),
        };
        let chosen = chosen
            .into_iter()
            .map(|id| (stack.name(id).to_string(), Some(id.module)));
        let is_entry = |name: &str| ENTRIES.iter().any(|entry| entry.function == name);
        let named = self.options.hook.iter().map(|name| {
            // A function that the compiler has cloned is known to the kernel by its full name only.
            let is_it = |id: &_| crate::code::plain_name(stack.name(*id)) == name;
            let found = stack
                .functions()
                .filter(is_it)
                .min_by_key(|&id| stack.name(id).len());
            found.map_or((name.clone(), None), |id| {
                (stack.name(id).to_string(), Some(id.module))
            })
        });
        let types: Vec<_> = stack
            .modules
            .iter()
            .map(|module| kernel.module(&module.name).ok())
            .collect();
        let [on_value, on_void, on_kretprobe] = match self.options.export {
            Export::All => ["fexit_all", "void_all", "kretprobe_all"],
            Export::Errors => ["fexit_errors", "void_errors", "kretprobe_errors"],
        };
        for (name, module) in chosen.filter(|(name, _)| !is_entry(name)).chain(named) {
            if self.hooked.contains(&name) {
                continue;
            }
            let module = module.filter(|&module| !stack.modules[module].is_built_in());
            let types = module.map_or(Some(kernel), |module| types[module].as_ref());
            let function = types
                .filter(|_| self.options.returns == ReturnHook::Fexit)
                .and_then(|types| types.function(&name));
            let link = function.and_then(|function| {
                let program = if function.returns == Returns::Void {
                    on_void
                } else {
                    on_value
                };
                entries
                    .object
                    .attach(program, Trampoline::Fexit, &function)
                    .ok()
            });
            if let Some(link) = link {
                entries.links.push(link);
                self.hooked.push(name);
            } else {
                let owner = module.and_then(|module| modules::find(&stack.modules[module].name));
                let place = owner
                    .as_ref()
                    .map_or(name.clone(), |owner| format!("{}:{name}", owner.name));
                let places = wanted.entry((owner, on_kretprobe)).or_default();
                places.extend((!places.contains(&place)).then_some(place));
            }
        }
        Ok(())
    }

    /// Arms what is wanted, and removes every other probe that no tracer uses.
    fn place(&mut self, wanted: Wanted) -> Result<()> {
        self.arm(wanted)?;
        if !self.options.keep_probes {
            let is_ours = |name: &str| self.events.values().any(|(_, event)| event.name == name);
            self.kprobes.edit()?.sweep(is_ours);
        }
        for (probe, hits) in self.kprobes.hits() {
            self.hits_before.entry(probe).or_insert(hits);
        }
        Ok(())
    }

    fn arm(&mut self, wanted: Wanted) -> Result<()> {
        let Some(entries) = &mut self.entries else {
            return Ok(());
        };
        self.events
            .retain(|key, (places, _)| wanted.get(key) == Some(places));
        let mut editor = self.kprobes.edit()?;
        // An exit is armed after its entry, so that it finds the arguments of every call.
        let mut wanted: Vec<_> = wanted.into_iter().collect();
        wanted.sort_by_key(|((_, name), _)| entries::is_exit(name));
        for ((module, name), places) in wanted {
            if self.events.contains_key(&(module.clone(), name)) {
                continue;
            }
            let of_event = self
                .event_hooks
                .as_ref()
                .and_then(|events| events.program(name));
            let program = match of_event {
                Some(program) => program,
                None => entries.program(name)?,
            };
            let event = if entries::is_exit(name) {
                editor.attach_to_waits(name, &places, program)?
            } else {
                editor.attach(name, name.starts_with("kretprobe"), &places, program)?
            };
            self.events.insert((module, name), (places, event));
        }
        Ok(())
    }

    /// For each kind of probe: how many there are, how many were hit, and how often.
    pub fn usage(&self) -> BTreeMap<String, ProbeUsage> {
        let mut usage = BTreeMap::<_, ProbeUsage>::new();
        for (probe, total) in self.kprobes.hits() {
            let Some(((_, program), _)) = self
                .events
                .iter()
                .find(|(_, (_, event))| event.name == probe.0)
            else {
                continue;
            };
            let hits = total.saturating_sub(self.hits_before.get(&probe).copied().unwrap_or(0));
            let entry = usage
                .entry(program.trim_start_matches("on_").to_owned())
                .or_default();
            entry.placed += 1;
            entry.hit += u64::from(hits != 0);
            entry.hits += hits;
        }
        usage
    }

    /// Stops all reporting, so that what is counted afterwards is final.
    pub fn silence(&mut self) {
        self.entries
            .iter_mut()
            .for_each(|entries| entries.links.clear());
        let is_of_event = |name| {
            self.event_hooks
                .iter()
                .any(|events| events.program(name).is_some())
        };
        self.events
            .retain(|(_, name), _| !entries::is_exit(name) && !is_of_event(name));
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        self.events.clear();
        if !self.options.keep_probes
            && let Ok(mut editor) = self.kprobes.edit()
        {
            editor.sweep(|_| false);
        }
    }
}

fn program_for(kind: ProbeKind) -> &'static str {
    match kind {
        ProbeKind::Branch => "on_branch",
        ProbeKind::Errno => "on_errno",
        ProbeKind::Null => "on_null",
        ProbeKind::TailCall => "on_tail_call",
        ProbeKind::Mlx5Status => "on_mlx5_status",
        ProbeKind::Mlx5Command => "on_mlx5_command",
    }
}
